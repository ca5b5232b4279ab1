package idempotency

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
)

// A description is what the database compares to tell a retry from another request.
type description struct {
	target string
	body   []byte
}

// readBody reads the request's body, and leaves a copy for the handler.
func (x *exchange) readBody() ([]byte, error) {
	if x.r.Body == nil {
		return []byte{}, nil
	}
	if x.r.ContentLength > x.BodyLimit {
		return nil, tooLarge(x.BodyLimit)
	}
	body, err := readAtMost(x.r.Body, x.BodyLimit)
	if err != nil {
		return nil, err
	}
	// What other middleware has read is gone, and all such requests would look the same.
	if int64(len(body)) < x.r.ContentLength {
		return nil, errors.New("idempotency: the request's body was read before the wrapper could read it")
	}
	if len(body) == 0 && x.r.ContentLength < 0 {
		return nil, refuse(http.StatusLengthRequired, "length_required", "An empty body needs a Content-Length.")
	}
	x.rewind(body)
	return body, nil
}

func (x *exchange) rewind(body []byte) { x.r.Body = io.NopCloser(bytes.NewReader(body)) }

func tooLarge(limit int64) error {
	return refuse(http.StatusRequestEntityTooLarge, "too_large",
		fmt.Sprintf("The body is past the limit of %d bytes.", limit))
}

func invalidBody(cause error) error {
	return refuse(http.StatusBadRequest, "body_invalid", fmt.Sprintf("The body cannot be read: %v.", cause))
}

func readAtMost(reader io.Reader, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(reader), limit))
	if past := (*http.MaxBytesError)(nil); errors.As(err, &past) {
		return nil, tooLarge(past.Limit)
	} else if err != nil {
		return nil, invalidBody(err)
	}
	return body, nil
}

// decode undoes the Content-Encoding of a body, and reports whether it was one that we know.
func decode(body []byte, header http.Header, limit int64) (_ []byte, decoded bool, err error) {
	if len(body) == 0 {
		return body, false, nil
	}
	var reader io.Reader = bytes.NewReader(body)
	switch strings.ToLower(strings.TrimSpace(strings.Join(header.Values("Content-Encoding"), ","))) {
	case "gzip", "x-gzip":
		reader, err = gzip.NewReader(reader)
	case "deflate":
		reader, err = zlib.NewReader(reader)
	case "br":
		reader = brotli.NewReader(reader)
	default:
		return body, false, nil
	}
	if err != nil {
		return nil, true, invalidBody(err)
	}
	body, err = readAtMost(reader, limit)
	return body, true, err
}

// latin1 reads each byte as a character, as the other packages' servers read a request's head.
func latin1(text string) string {
	characters := make([]rune, len(text))
	for i := range len(text) {
		characters[i] = rune(text[i])
	}
	return string(characters)
}

// target is the path and the query as they were sent, before any router rewrote the URL.
func (x *exchange) target() string {
	if strings.HasPrefix(x.r.RequestURI, "/") {
		return latin1(x.r.RequestURI)
	}
	return latin1(x.r.URL.RequestURI())
}

func (x *exchange) findScope() error {
	if x.outcome.Scope = x.Scope(x.r); x.outcome.Scope == "" {
		return errors.New("idempotency: the request's scope is empty; does authentication run before the wrapper?")
	}
	return nil
}

// describe returns the key's header, or nil, and the request's description. A second description
// is the one that a key has if version 1.1.0 stored it.
func (x *exchange) describe() (key any, _ []description, _ error) {
	target, lines := x.target(), x.r.Header.Values(x.Header)
	if len(lines) == 0 {
		x.outcome.Scope = "-"
		return nil, []description{{target, []byte{}}}, nil
	}
	key = latin1(strings.Join(lines, ", "))
	if err := x.findScope(); err != nil {
		return nil, nil, err
	}
	raw, err := x.readBody()
	if err != nil {
		return nil, nil, err
	}
	body, decoded, err := decode(raw, x.r.Header, x.BodyLimit)
	if err != nil {
		return nil, nil, err
	}
	if x.Request != nil {
		request, err := x.Request(x.r, body)
		if err != nil {
			return nil, nil, invalidBody(err)
		}
		x.rewind(raw)
		body, err = requestBytes(request)
		return key, []description{{target, body}}, err
	}
	descriptions := []description{{target, raw}}
	form, err := describeForm(x.r.Header.Get("Content-Type"), body)
	if form != nil {
		descriptions = slices.Insert(descriptions, 0, description{target + " form", form})
	} else if decoded {
		descriptions = slices.Insert(descriptions, 0, description{target, body})
	}
	return key, descriptions, err
}

func requestBytes(request any) ([]byte, error) {
	switch request := request.(type) {
	case []byte:
		return notNull(request), nil
	case string:
		return []byte(request), nil
	case json.RawMessage:
		return notNull(request), nil
	}
	text, err := toJSON(request, "the request")
	return []byte(text), err
}
