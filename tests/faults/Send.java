// Sends each line of standard input, a key and a value with a tab between them, with Apache's default partitioner.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

public class Send {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "compression.type", "snappy");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            new BufferedReader(new InputStreamReader(System.in)).lines().map(line -> line.split("\t"))
                    .forEach(parts -> producer.send(new ProducerRecord<>(arguments[1], parts[0], parts[1])));
        }
    }
}
