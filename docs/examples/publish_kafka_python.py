"""Publish an event with kafka-python: python publish_kafka_python.py 127.0.0.1:9092 puzzle p1"""

import json
import sys
import time
import uuid

from kafka import KafkaProducer

servers, game, player = sys.argv[1:]
event = {
    "player_id": player,
    "name": "level_won",
    "time": time.time(),
    "id": str(uuid.uuid4()),  # with an id and a time, a retry counts once
    "properties": {"level": 3},
}

with KafkaProducer(bootstrap_servers=servers, acks="all", compression_type="lz4") as producer:
    producer.send(f"onemore.{game}.events", key=player.encode(), value=json.dumps(event).encode()).get(timeout=30)
