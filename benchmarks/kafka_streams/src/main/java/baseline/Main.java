package baseline;

import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/** The baseline in Kafka Streams. Arguments: brokers, topic prefix, guarantee, state folder. */
public final class Main {
    public static void main(String[] arguments) {
        String prefix = arguments[1];
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(store(Router.CHANNELS, Channel.SERDE))
                .addStateStore(store(Router.FLAGS, Serdes.Boolean()))
                .addStateStore(store(Recipient.PEOPLE, Person.SERDE));
        builder.stream(prefix + ".events", Consumed.with(Serdes.String(), Serdes.ByteArray()))
                .process(Router::new, Router.CHANNELS, Router.FLAGS)
                .repartition(Repartitioned.with(Serdes.String(), Item.SERDE).withName("inbox"))
                .process(Recipient::new, Recipient.PEOPLE)
                .to(prefix + ".deliveries", Produced.with(Serdes.String(), Serdes.ByteArray()));

        Properties settings = settings(arguments[2]);
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, prefix + ".streams");
        settings.put(StreamsConfig.STATE_DIR_CONFIG, arguments[3]);
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    private static Properties settings(String guarantee) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, guarantee);
        // The default for exactly once. At least once, the default of 30 s would put the
        // changelog writes outside the steps that cause them.
        boolean exactlyOnce = guarantee.equals(StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, exactlyOnce ? 100 : 1000);
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 256 << 20);
        settings.put(StreamsConfig.producerPrefix(ProducerConfig.BATCH_SIZE_CONFIG), 256 << 10);
        settings.put(StreamsConfig.producerPrefix(ProducerConfig.BUFFER_MEMORY_CONFIG), 128 << 20);
        settings.put(StreamsConfig.consumerPrefix(ConsumerConfig.CHECK_CRCS_CONFIG), false);
        return settings;
    }

    private static StoreBuilder<?> store(String name, Serde<?> values) {
        return Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(name), Serdes.String(), values)
                .withCachingEnabled();
    }
}
