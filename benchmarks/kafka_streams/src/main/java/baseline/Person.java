package baseline;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.serialization.Serde;

/** One row for each person, so that a record costs one get and one put. */
final class Person {
    static final Serde<Person> SERDE = Binary.serde(Person::write, Person::read);

    static final class Cursor {
        String thread;
        String message = "";
        int read;
        int newest;
        long windowEnd;
        boolean collected;
        boolean cleared;

        boolean counts() {
            return newest > read;
        }
    }

    String token = "";
    long syncedAt;
    final List<Cursor> cursors = new ArrayList<>(4);

    Cursor cursor(String thread) {
        for (Cursor cursor : cursors) {
            if (cursor.thread.equals(thread)) {
                return cursor;
            }
        }
        Cursor cursor = new Cursor();
        cursor.thread = thread;
        cursors.add(cursor);
        return cursor;
    }

    int badge() {
        int badge = 0;
        for (Cursor cursor : cursors) {
            badge += cursor.counts() ? 1 : 0;
        }
        return badge;
    }

    boolean awaitsSync() {
        return cursors.stream().anyMatch(cursor -> cursor.cleared);
    }

    private void write(ByteBuffer buffer) {
        Binary.put(buffer, token);
        buffer.putLong(syncedAt);
        for (Cursor cursor : cursors) {
            Binary.put(buffer, cursor.thread);
            Binary.put(buffer, cursor.message);
            buffer.putInt(cursor.read).putInt(cursor.newest).putLong(cursor.windowEnd);
            buffer.put((byte) ((cursor.collected ? 1 : 0) | (cursor.cleared ? 2 : 0)));
        }
    }

    private static Person read(ByteBuffer buffer) {
        Person person = new Person();
        person.token = Binary.text(buffer);
        person.syncedAt = buffer.getLong();
        while (buffer.hasRemaining()) {
            Cursor cursor = new Cursor();
            cursor.thread = Binary.text(buffer);
            cursor.message = Binary.text(buffer);
            cursor.read = buffer.getInt();
            cursor.newest = buffer.getInt();
            cursor.windowEnd = buffer.getLong();
            int flags = buffer.get();
            cursor.collected = (flags & 1) != 0;
            cursor.cleared = (flags & 2) != 0;
            person.cursors.add(cursor);
        }
        return person;
    }
}
