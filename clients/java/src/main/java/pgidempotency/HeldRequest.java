package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.AsyncContext;
import jakarta.servlet.ReadListener;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.Part;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.Charset;
import java.security.NoSuchAlgorithmException;
import java.util.Collections;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.Map;
import org.springframework.http.HttpHeaders;
import org.springframework.http.MediaType;
import org.springframework.util.StringUtils;

/** A request whose body can be read twice. It keeps nothing until its route turns out to be one of ours. */
final class HeldRequest extends HttpServletRequestWrapper {
    static final String NOT_ASYNCHRONOUS = "An @Idempotent method must answer on its own thread, in its transaction.";

    /** The bytes as they arrived, and then as they were decoded. They are null if the container has parsed them. */
    byte[] arrived;
    byte[] decoded;
    Form form;
    boolean held;
    private Map<String, String[]> parameters;

    HeldRequest(HttpServletRequest request) {
        super(request);
    }

    /** A header's lines as one value, or null. */
    String joined(String name) {
        return getHeader(name) == null ? null : String.join(", ", Collections.list(getHeaders(name)));
    }

    /** Reads the body. One that is signed is needed byte for byte. */
    void read(int limit, boolean signed) throws IOException, ServletException, NoSuchAlgorithmException {
        String type = Form.mediaType(getContentType());
        boolean urlEncoded = type.equals(MediaType.APPLICATION_FORM_URLENCODED_VALUE);
        requireWithin(limit, getContentLengthLong() <= limit);
        if (type.equals(MediaType.MULTIPART_FORM_DATA_VALUE) && !signed) {
            requireWithin(limit, getParts().stream().mapToLong(Part::getSize).sum() <= limit);
            form = Form.ofParts(getParts());
            return;
        }

        boolean spent = getHeader(HttpHeaders.TRANSFER_ENCODING) != null && super.getInputStream().isFinished();
        try {
            arrived = Bodies.read(super.getInputStream(), limit);
            requireWithin(limit, arrived != null);
            decoded = signed ? arrived : Bodies.decode(arrived, joined(HttpHeaders.CONTENT_ENCODING), limit);
            requireWithin(limit, decoded != null);
        } catch (IOException e) {
            throw Answer.refusal(400, "body_invalid", "The body did not arrive whole, or cannot be decoded.", null);
        }

        if (arrived.length == 0 && urlEncoded && !signed) {
            form = Form.ofParameters(getParameterMap(), getQueryString());
        }
        boolean lost = arrived.length == 0 && (spent || getContentLengthLong() > 0);
        if (lost && (form == null || form.fields.isEmpty())) {
            throw new IllegalStateException("A filter or an interceptor has read the request's body and not kept it,"
                    + " so this request cannot be told from another.");
        }
        if (arrived.length > 0 && urlEncoded) {
            // The container cannot parse a body that has been read.
            form = Form.ofUrlEncoded(decoded, charset());
            Map<String, String[]> all = new LinkedHashMap<>(getParameterMap());
            form.fields.forEach((name, values) ->
                    all.merge(name, values.toArray(String[]::new), StringUtils::concatenateStringArrays));
            parameters = Collections.unmodifiableMap(all);
        }
    }

    private static void requireWithin(int limit, boolean within) {
        if (!within) {
            throw Answer.refusal(413, "too_large", "The body is larger than " + limit + " bytes.", null);
        }
    }

    private Charset charset() {
        return getCharacterEncoding() == null ? UTF_8 : Charset.forName(getCharacterEncoding());
    }

    @Override
    public ServletInputStream getInputStream() throws IOException {
        return arrived == null ? super.getInputStream() : new Stream(new ByteArrayInputStream(arrived));
    }

    @Override
    public BufferedReader getReader() throws IOException {
        return arrived == null ? super.getReader()
                : new BufferedReader(new InputStreamReader(getInputStream(), charset()));
    }

    @Override
    public Map<String, String[]> getParameterMap() {
        return parameters == null ? super.getParameterMap() : parameters;
    }

    @Override
    public Enumeration<String> getParameterNames() {
        return parameters == null ? super.getParameterNames() : Collections.enumeration(parameters.keySet());
    }

    @Override
    public String[] getParameterValues(String name) {
        return parameters == null ? super.getParameterValues(name) : parameters.get(name);
    }

    @Override
    public String getParameter(String name) {
        return parameters != null && parameters.containsKey(name) ? parameters.get(name)[0] : super.getParameter(name);
    }

    @Override
    public AsyncContext startAsync(ServletRequest request, ServletResponse response) {
        if (held) {
            throw new IllegalStateException(NOT_ASYNCHRONOUS);
        }
        return super.startAsync(request, response);
    }

    @Override
    public AsyncContext startAsync() {
        return held ? startAsync(null, null) : super.startAsync();
    }

    private static final class Stream extends ServletInputStream {
        private final ByteArrayInputStream bytes;

        Stream(ByteArrayInputStream bytes) {
            this.bytes = bytes;
        }

        @Override
        public int read() {
            return bytes.read();
        }

        @Override
        public int read(byte[] into, int offset, int length) {
            return bytes.read(into, offset, length);
        }

        @Override
        public boolean isFinished() {
            return bytes.available() == 0;
        }

        @Override
        public boolean isReady() {
            return true;
        }

        @Override
        public void setReadListener(ReadListener listener) {
            throw new IllegalStateException(NOT_ASYNCHRONOUS);
        }
    }
}
