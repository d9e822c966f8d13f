package baseline;

import baseline.Item.Kind;
import baseline.Person.Cursor;
import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.PriorityQueue;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.KeyValueStore;

/** Windows, badges and syncs. The records' timestamps are its clock. */
final class Recipient implements Processor<String, Item, String, byte[]> {
    static final String PEOPLE = "people";
    private static final long WINDOW_MS = 60_000;
    private static final long SYNC_INTERVAL_MS = 60_000;

    /** A window's end, or without a thread a sync. */
    private record Timer(long due, String key, String thread) { }

    @JsonInclude(JsonInclude.Include.NON_NULL)
    record Command(String userId, String token, String kind, int badge,
            String threadId, String messageId, Integer count, List<String> cleared) { }

    private static final ObjectWriter COMMANDS = new ObjectMapper()
            .setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
            .writerFor(Command.class);

    // Derived from the rows, which is cheaper than a second store or a scan at each punctuation.
    private final PriorityQueue<Timer> timers = new PriorityQueue<>(
            Comparator.comparingLong(Timer::due).thenComparing(timer -> timer.thread == null));
    private ProcessorContext<String, byte[]> context;
    private KeyValueStore<String, Person> people;

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
        this.context = context;
        people = context.getStateStore(PEOPLE);
        timers.clear();
        try (KeyValueIterator<String, Person> rows = people.all()) {
            rows.forEachRemaining(row -> {
                for (Cursor cursor : row.value.cursors) {
                    if (cursor.collected) {
                        timers.add(new Timer(cursor.windowEnd, row.key, cursor.thread));
                    }
                }
                if (row.value.awaitsSync()) {
                    timers.add(new Timer(row.value.syncedAt + SYNC_INTERVAL_MS, row.key, null));
                }
            });
        }
    }

    @Override
    public void process(Record<String, Item> record) {
        long now = record.timestamp();
        // A punctuator would run after the record, and a window must close before it.
        while (!timers.isEmpty() && timers.peek().due <= now) {
            ring(timers.poll());
        }
        String key = record.key();
        Item item = record.value();
        Person person = people.get(key);
        if (person == null) {
            person = new Person();
        }
        switch (item.kind()) {
            case TOKEN -> person.token = item.text();
            case READ -> read(key, person, item, now);
            default -> posted(key, person, item, now);
        }
        people.put(key, person);
    }

    private void posted(String key, Person person, Item item, long now) {
        Cursor cursor = person.cursor(item.thread());
        cursor.newest = item.seq();
        cursor.message = item.text();
        boolean open = now < cursor.windowEnd;
        if (!cursor.counts()) {
            return;
        }
        if (open && item.kind() == Kind.MESSAGE) {
            if (!cursor.collected) {
                cursor.collected = true;
                timers.add(new Timer(cursor.windowEnd, key, cursor.thread));
            }
        } else if (!person.token.isEmpty()) {
            if (!open) {
                cursor.windowEnd = now + WINDOW_MS;
            }
            String kind = item.kind() == Kind.DM ? "dm" : item.kind() == Kind.MENTION ? "mention" : "message";
            send(key, person, kind, cursor, 1, null, now);
        }
    }

    private void read(String key, Person person, Item item, long now) {
        Cursor cursor = person.cursor(item.thread());
        boolean counted = cursor.counts();
        cursor.read = Math.max(cursor.read, item.seq());
        if (!counted || cursor.counts()) {
            return;
        }
        boolean waiting = person.awaitsSync();
        cursor.cleared = true;
        long due = person.syncedAt + SYNC_INTERVAL_MS;
        if (due <= now) {
            sync(key, person, now);
        } else if (!waiting) {
            timers.add(new Timer(due, key, null));
        }
    }

    private void ring(Timer timer) {
        Person person = people.get(timer.key);
        if (timer.thread == null) {
            sync(timer.key, person, timer.due);
        } else {
            Cursor cursor = person.cursor(timer.thread);
            cursor.collected = false;
            if (cursor.counts() && !person.token.isEmpty()) {
                cursor.windowEnd = timer.due + WINDOW_MS;
                send(timer.key, person, "message", cursor, cursor.newest - cursor.read, null, timer.due);
            }
        }
        people.put(timer.key, person);
    }

    private void sync(String key, Person person, long now) {
        List<String> cleared = new ArrayList<>();
        for (Cursor cursor : person.cursors) {
            if (cursor.cleared && !cursor.counts()) {
                cleared.add(cursor.thread);
            }
            cursor.cleared = false;
        }
        person.syncedAt = now;
        if (!person.token.isEmpty()) {
            send(key, person, "sync", null, null, cleared, now);
        }
    }

    private void send(String key, Person person, String kind, Cursor cursor, Integer count,
            List<String> cleared, long now) {
        Command command = new Command(key.substring(key.indexOf('/') + 1), person.token, kind,
                person.badge(), cursor == null ? null : cursor.thread,
                cursor == null ? null : cursor.message, count, cleared);
        try {
            context.forward(new Record<>(key, COMMANDS.writeValueAsBytes(command), now));
        } catch (JsonProcessingException error) {
            throw new UncheckedIOException(error);
        }
    }
}
