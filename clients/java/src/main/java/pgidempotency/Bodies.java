package pgidempotency;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.Locale;
import java.util.zip.GZIPInputStream;
import java.util.zip.InflaterInputStream;
import org.brotli.dec.BrotliInputStream;

/** Reading and decoding a body, within a limit. Each method gives null for a body that is past it. */
final class Bodies {
    private Bodies() { }

    static byte[] read(InputStream stream, int limit) throws IOException {
        byte[] body = stream.readNBytes(limit);
        return stream.read() < 0 ? body : null;
    }

    /** Gives the same array if it does not know the encoding. */
    static byte[] decode(byte[] body, String encoding, int limit) throws IOException {
        if (encoding == null || body.length == 0) {
            return body;
        }
        InputStream encoded = new ByteArrayInputStream(body);
        try (InputStream decoder = switch (encoding.strip().toLowerCase(Locale.ROOT)) {
            case "gzip", "x-gzip" -> new GZIPInputStream(encoded);
            case "deflate" -> new InflaterInputStream(encoded);
            case "br" -> new BrotliInputStream(encoded);
            default -> null;
        }) {
            return decoder == null ? body : read(decoder, limit);
        }
    }
}
