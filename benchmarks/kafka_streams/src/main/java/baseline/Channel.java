package baseline;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.serialization.Serde;

/** A channel, with the record keys of the readers who get its plain messages. */
record Channel(boolean dm, List<String> hearing) {
    static final Serde<Channel> SERDE = Binary.serde(Channel::write, Channel::read);

    private void write(ByteBuffer buffer) {
        buffer.put((byte) (dm ? 1 : 0)).putInt(hearing.size());
        hearing.forEach(key -> Binary.put(buffer, key));
    }

    private static Channel read(ByteBuffer buffer) {
        boolean dm = buffer.get() == 1;
        int size = buffer.getInt();
        List<String> hearing = new ArrayList<>(size);
        while (hearing.size() < size) {
            hearing.add(Binary.text(buffer));
        }
        return new Channel(dm, hearing);
    }
}
