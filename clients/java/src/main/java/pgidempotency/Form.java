package pgidempotency;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.http.Part;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.Charset;
import java.security.DigestOutputStream;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.StringTokenizer;
import org.springframework.util.LinkedMultiValueMap;
import org.springframework.util.MultiValueMap;

/** A form's content, which stays the same when its boundary or its escapes change. */
final class Form {
    private static final int MOST_FIELDS = 1000;

    final MultiValueMap<String, String> fields = new LinkedMultiValueMap<>();
    /** False if the fields' text has lost some of their bytes. */
    boolean exact = true;
    private final MultiValueMap<String, List<String>> files = new LinkedMultiValueMap<>();
    private int count;

    static Form ofUrlEncoded(byte[] body, Charset charset) {
        Form form = new Form();
        StringTokenizer pairs = new StringTokenizer(new String(body, ISO_8859_1), "&");
        while (pairs.hasMoreTokens()) {
            String[] pair = pairs.nextToken().split("=", 2);
            form.add(form.unescape(pair[0], charset), pair.length == 1 ? "" : form.unescape(pair[1], charset));
        }
        return form;
    }

    /** For a body that a filter has had parsed. The container puts the query's values before the body's. */
    static Form ofParameters(Map<String, String[]> parameters, String query) {
        Form form = new Form();
        Form inQuery = ofUrlEncoded(Objects.toString(query, "").getBytes(UTF_8), UTF_8);
        parameters.forEach((name, values) -> Arrays.stream(values)
                .skip(inQuery.fields.getOrDefault(name, List.of()).size()).forEach(value -> form.add(name, value)));
        return form;
    }

    /** The container has kept none of the body's bytes, so a field that is not UTF-8 counts as a file does. */
    static Form ofParts(Collection<Part> parts) throws IOException, NoSuchAlgorithmException {
        Form form = new Form();
        for (Part part : parts) {
            if (part.getSubmittedFileName() == null) {
                try (InputStream content = part.getInputStream()) {
                    byte[] bytes = content.readAllBytes();
                    if (isUtf8(bytes)) {
                        form.add(part.getName(), new String(bytes, UTF_8));
                        continue;
                    }
                }
            }
            form.countOne();
            MessageDigest digest = MessageDigest.getInstance("SHA-256");
            try (InputStream content = part.getInputStream()) {
                content.transferTo(new DigestOutputStream(OutputStream.nullOutputStream(), digest));
            }
            String type = mediaType(part.getContentType());
            form.files.add(part.getName(), Arrays.asList(part.getSubmittedFileName(),
                    type.isEmpty() ? "text/plain" : type, HexFormat.of().formatHex(digest.digest())));
        }
        return form;
    }

    static String mediaType(String contentType) {
        return Objects.toString(contentType, "").split(";", 2)[0].strip().toLowerCase(Locale.ROOT);
    }

    byte[] asJson() {
        return Json.PLAIN.writeValueAsBytes(List.of(fields, files));
    }

    private void add(String name, String value) {
        countOne();
        fields.add(name, value);
    }

    private void countOne() {
        if (++count > MOST_FIELDS) {
            throw Answer.refusal(413, "too_many_fields", "A form may have 1,000 fields and files.", null);
        }
    }

    /** As in a browser, and unlike in URLDecoder, a percent sign without two hex digits stands for itself. */
    private String unescape(String text, Charset charset) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream(text.length());
        int at = 0;
        while (at < text.length()) {
            char next = text.charAt(at++);
            if (next == '%' && at + 1 < text.length()
                    && HexFormat.isHexDigit(text.charAt(at)) && HexFormat.isHexDigit(text.charAt(at + 1))) {
                bytes.write(HexFormat.fromHexDigits(text, at, at + 2));
                at += 2;
            } else {
                bytes.write(next == '+' ? ' ' : next);
            }
        }
        exact &= isUtf8(bytes.toByteArray());
        return bytes.toString(charset);
    }

    private static boolean isUtf8(byte[] bytes) {
        return Arrays.equals(bytes, new String(bytes, UTF_8).getBytes(UTF_8));
    }
}
