package idempotency

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// A Response is a whole HTTP response.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// JSON makes a job's response.
func JSON(status int, value any) (*Response, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return &Response{status, http.Header{"Content-Type": {"application/json"}}, body}, nil
}

// stored gives the status, the body and the headers as the database takes them. The body is
// decompressed, since the client that retries may not accept its encoding.
func (r *Response) stored(limit int64) ([]any, error) {
	body, decoded, err := decode(r.Body, r.Header, max(limit, defaultBodyLimit))
	if err != nil {
		return nil, fmt.Errorf("idempotency: cannot decompress the response: %v", err)
	}
	headers := map[string][]string{}
	for name, values := range r.Header {
		if name = strings.ToLower(name); len(values) > 0 && (name != "content-encoding" || !decoded) {
			headers[name] = append(headers[name], values...)
		}
	}
	text, err := json.Marshal(headers)
	return []any{r.Status, notNull(body), string(text)}, err
}

func notNull(bytes []byte) []byte {
	if bytes == nil {
		return []byte{}
	}
	return bytes
}

func (r *Response) writeTo(w http.ResponseWriter) {
	for name, values := range r.Header {
		if name == "Set-Cookie" || name == "Vary" {
			// Outer middleware may have set some of these too.
			w.Header()[name] = append(w.Header()[name], values...)
		} else {
			w.Header()[name] = values
		}
	}
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body) // A client that has hung up changes nothing.
}

// A recorder holds a handler's response back until its transaction has ended.
type recorder struct {
	header http.Header
	limit  int64

	mutex    sync.Mutex // A goroutine that the handler left behind may still write.
	response Response
	err      error
}

func (o *Options) newRecorder() *recorder {
	return &recorder{header: http.Header{}, limit: max(o.BodyLimit, defaultBodyLimit)}
}

func (r *recorder) Header() http.Header { return r.header }

// Flush sends nothing yet. It is here for handlers that expect an http.Flusher.
func (r *recorder) Flush() { r.WriteHeader(http.StatusOK) }

func (r *recorder) WriteHeader(status int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.response.Status == 0 && status >= 200 {
		r.response.Status, r.response.Header = status, r.header.Clone()
	}
}

func (r *recorder) Write(bytes []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if int64(len(r.response.Body)+len(bytes)) > r.limit {
		r.err = fmt.Errorf("idempotency: the response is past the limit of %d bytes", r.limit)
	}
	if r.err != nil {
		return 0, r.err
	}
	r.response.Body = append(r.response.Body, bytes...)
	return len(bytes), nil
}

// Some routers write a handler's error only after the middleware has returned. So silence cannot
// be taken for a 200, as net/http takes it.
var errSilent = errors.New("idempotency: the handler wrote no response; call WriteHeader")

func (r *recorder) result() (*Response, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.response.Status == 0 {
		return nil, errSilent
	}
	response := r.response
	return &response, r.err
}

// A Problem is a refusal, as RFC 9457 describes it. Its Code never changes.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Code   string `json:"code"`
}

const problemType = "application/problem+json"

// A refusal is a problem that the package has found by itself.
type refusal Problem

func (r *refusal) Error() string { return r.Detail }

func refuse(status int, code, detail string) *refusal {
	return &refusal{"about:blank", http.StatusText(status), status, detail, code}
}

var (
	errTimeout = refuse(http.StatusServiceUnavailable, "timeout",
		"The request took too long. Send it again with the same key.")
	errNoDatabase = refuse(http.StatusServiceUnavailable, "unavailable",
		"The database is unavailable. Send the request again with the same key.")
	errInternal = refuse(http.StatusInternalServerError, "error", "The request failed.")
)

func (r *refusal) response() *Response {
	response, _ := JSON(r.Status, r)
	response.Header.Set("Content-Type", problemType)
	if r.Status == http.StatusServiceUnavailable {
		response.Header.Set("Retry-After", "1")
	}
	return response
}

// reshape applies the option Refusal to a response that is a problem.
func (o *Options) reshape(response *Response) *Response {
	var problem Problem
	if o.Refusal == nil || response.Header.Get("Content-Type") != problemType || json.Unmarshal(response.Body, &problem) != nil {
		return response
	}
	if body, err := json.Marshal(o.Refusal(problem)); err == nil {
		response.Header.Set("Content-Type", "application/json")
		response.Body = body
	}
	return response
}

// endEarly lets the client finish with a response while the handler still holds the connection.
func (r *Response) endEarly(w http.ResponseWriter) {
	r.Header.Set("Content-Length", strconv.Itoa(len(r.Body)))
	r.writeTo(w)
	_ = http.NewResponseController(w).Flush()
}
