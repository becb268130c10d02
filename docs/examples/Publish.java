// Publish an event with Apache's client, whose jar and Jackson's are in Kafka's libs folder:
// java -cp 'kafka/libs/*' Publish.java 127.0.0.1:9092 puzzle p1

import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Instant;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

public class Publish {
    public static void main(String[] arguments) throws Exception {
        String servers = arguments[0], game = arguments[1], player = arguments[2];
        String event = new ObjectMapper().writeValueAsString(Map.of(
                "player_id", player,
                "name", "level_won",
                "time", Instant.now().toString(),
                "id", UUID.randomUUID().toString(), // with an id and a time, a retry counts once
                "properties", Map.of("level", 3)));

        Map<String, Object> settings = Map.of("bootstrap.servers", servers, "acks", "all");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>("onemore." + game + ".events", player, event)).get();
        }
    }
}
