package idempotency

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"unicode/utf8"
)

const maxFields = 1000

var (
	errTooManyFields = refuse(http.StatusRequestEntityTooLarge, "too_many_fields",
		fmt.Sprintf("The form has more than %d fields and files.", maxFields))
	errNoForm = errors.New("not a form in UTF-8")
)

type form struct {
	fields map[string][]string
	files  map[string][][3]string // each has a file name, a media type and a digest
	count  int
}

// describeForm gives a form's content as JSON, because its boundary changes on every try. It gives
// nil for a body that has to count byte for byte.
func describeForm(contentType string, body []byte) ([]byte, error) {
	f := form{fields: map[string][]string{}, files: map[string][][3]string{}}
	var err error = errNoForm
	switch mediaType(contentType) {
	case "application/x-www-form-urlencoded":
		err = f.readEncoded(body)
	case "multipart/form-data":
		_, parameters, _ := mime.ParseMediaType(contentType)
		err = f.readParts(multipart.NewReader(bytes.NewReader(body), parameters["boundary"]))
	}
	if err == errTooManyFields {
		return nil, err
	} else if err != nil {
		return nil, nil
	}
	return json.Marshal([]any{f.fields, f.files})
}

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// admit counts a field or a file, and checks its text.
func (f *form) admit(texts ...string) error {
	if f.count++; f.count > maxFields {
		return errTooManyFields
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return errNoForm
		}
	}
	return nil
}

func (f *form) addField(name, value string) error {
	f.fields[name] = append(f.fields[name], value)
	return f.admit(name, value)
}

// readEncoded reads a form as browsers and the other packages do. url.ParseQuery is stricter, and
// drops a field that has a semicolon or a stray percent sign.
func (f *form) readEncoded(body []byte) error {
	for pair := range bytes.FieldsFuncSeq(body, func(c rune) bool { return c == '&' }) {
		name, value, _ := bytes.Cut(pair, []byte("="))
		if err := f.addField(unescape(name), unescape(value)); err != nil {
			return err
		}
	}
	return nil
}

func unescape(text []byte) string {
	var plain strings.Builder
	for i := 0; i < len(text); i++ {
		c := [1]byte{text[i]}
		if c[0] == '+' {
			c[0] = ' '
		} else if c[0] == '%' && i+2 < len(text) {
			if _, err := hex.Decode(c[:], text[i+1:i+3]); err == nil {
				i += 2
			}
		}
		plain.WriteByte(c[0])
	}
	return plain.String()
}

func (f *form) readParts(parts *multipart.Reader) error {
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name, named := disposition["name"]
		content, err := io.ReadAll(part)
		if err != nil || !named {
			return errNoForm
		}
		if fileName, isFile := disposition["filename"]; isFile {
			kind, digest := cmp.Or(mediaType(part.Header.Get("Content-Type")), "text/plain"), sha256.Sum256(content)
			f.files[name] = append(f.files[name], [3]string{fileName, kind, hex.EncodeToString(digest[:])})
			err = f.admit(name, fileName, kind)
		} else {
			err = f.addField(name, string(content))
		}
		if err != nil {
			return err
		}
	}
}
