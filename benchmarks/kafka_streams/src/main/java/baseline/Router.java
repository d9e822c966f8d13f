package baseline;

import baseline.Item.Kind;
import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** The audience lookup. A plain message costs nothing for the readers at level "mentions". */
final class Router implements Processor<String, byte[], String, Item> {
    static final String CHANNELS = "channels";
    /** Who reads which channel, and who is at level "all". */
    static final String FLAGS = "flags";

    @JsonIgnoreProperties(ignoreUnknown = true)
    static final class Event {
        public String type;
        public Data data;
    }

    @JsonIgnoreProperties(ignoreUnknown = true)
    static final class Data {
        public String messageId, channelId, threadId, authorId, userId, scopeId;
        public String kind, token, defaultLevel;
        public int seq, lastReadSeq;
        public List<String> mentions = List.of(), participants = List.of(), userIds = List.of();
    }

    private static final ObjectReader EVENTS = new ObjectMapper()
            .setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
            .readerFor(Event.class);

    private ProcessorContext<String, Item> context;
    private KeyValueStore<String, Channel> channels;
    private KeyValueStore<String, Boolean> flags;

    @Override
    public void init(ProcessorContext<String, Item> context) {
        this.context = context;
        channels = context.getStateStore(CHANNELS);
        flags = context.getStateStore(FLAGS);
    }

    @Override
    public void process(Record<String, byte[]> record) {
        Event event = parse(record.value());
        Data data = event.data;
        String space = record.key() + "/";
        long at = record.timestamp();
        switch (event.type) {
            case "message.created" -> post(space, data, at);
            case "read_state.updated" ->
                    tell(space + data.userId, new Item(Kind.READ, data.threadId, "", data.lastReadSeq), at);
            case "registration.upserted" ->
                    tell(space + data.userId, new Item(Kind.TOKEN, "", data.token, 0), at);
            case "settings.updated" -> flags.put(space + data.userId, "all".equals(data.defaultLevel));
            case "channel.upserted" -> {
                List<String> hearing = new ArrayList<>();
                data.participants.forEach(user -> hearing.add(space + user));
                channels.put(space + data.channelId, new Channel("dm".equals(data.kind), hearing));
            }
            case "access.granted" -> grant(space, data);
            default -> { }
        }
    }

    private void post(String space, Data data, long at) {
        Channel channel = channels.get(space + data.channelId);
        String author = space + data.authorId;
        Set<String> told = new HashSet<>();
        for (String user : data.mentions) {
            String key = space + user;
            boolean reads = flags.get(key + "/" + data.channelId) != null;
            if (reads && !key.equals(author) && told.add(key)) {
                tell(key, new Item(Kind.MENTION, data.channelId, data.messageId, data.seq), at);
            }
        }
        Item plain = new Item(channel.dm() ? Kind.DM : Kind.MESSAGE, data.channelId, data.messageId, data.seq);
        for (String key : channel.hearing()) {
            if (!key.equals(author) && (told.isEmpty() || !told.contains(key))) {
                tell(key, plain, at);
            }
        }
        tell(author, new Item(Kind.READ, data.channelId, "", data.seq), at);
    }

    private void grant(String space, Data data) {
        Channel channel = channels.get(space + data.scopeId);
        for (String user : data.userIds) {
            flags.put(space + user + "/" + data.scopeId, true);
            if (Boolean.TRUE.equals(flags.get(space + user))) {
                channel.hearing().add(space + user);
            }
        }
        channels.put(space + data.scopeId, channel);
    }

    private void tell(String key, Item item, long at) {
        context.forward(new Record<>(key, item, at));
    }

    private static Event parse(byte[] json) {
        try {
            return EVENTS.readValue(json);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
