package baseline;

import java.nio.ByteBuffer;
import org.apache.kafka.common.serialization.Serde;

/** What the router tells one person. The text is a message's ID, or a device's token. */
record Item(Kind kind, String thread, String text, int seq) {
    enum Kind { MESSAGE, MENTION, DM, READ, TOKEN }

    static final Serde<Item> SERDE = Binary.serde(Item::write, Item::read);
    private static final Kind[] KINDS = Kind.values();

    private void write(ByteBuffer buffer) {
        buffer.put((byte) kind.ordinal());
        Binary.put(buffer, thread);
        Binary.put(buffer, text);
        buffer.putInt(seq);
    }

    private static Item read(ByteBuffer buffer) {
        return new Item(KINDS[buffer.get()], Binary.text(buffer), Binary.text(buffer), buffer.getInt());
    }
}
