"""Publish an event with confluent-kafka: python publish_confluent.py 127.0.0.1:9092 puzzle p1"""

import json
import sys
import time
import uuid

from confluent_kafka import KafkaException, Producer


def check(error, _message):
    if error:
        raise KafkaException(error)


servers, game, player = sys.argv[1:]
event = {
    "player_id": player,
    "name": "level_won",
    "time": time.time(),
    "id": str(uuid.uuid4()),  # with an id and a time, a retry counts once
    "properties": {"level": 3},
}

# librdkafka's default partitioner works too, but then a worker has to forward most records.
producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "partitioner": "murmur2_random"})
producer.produce(f"onemore.{game}.events", key=player, value=json.dumps(event), on_delivery=check)
if producer.flush(30):
    sys.exit("Kafka did not take the event in 30 seconds.")
