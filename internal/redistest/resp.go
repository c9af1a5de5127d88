package redistest

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strconv"
)

// appendFrame appends one whole RESP2 or RESP3 value from r to buf.
func appendFrame(buf []byte, r *bufio.Reader) ([]byte, error) {
	for values := 1; values > 0; values-- {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return buf, err
		}
		buf = append(buf, line...)
		if !bytes.ContainsAny(line[:1], "$=!*~>%") {
			continue
		}
		n, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
		switch {
		case err != nil:
			return buf, err
		case n < 0: // null
		case line[0] == '%':
			values += 2 * n
		case line[0] == '*', line[0] == '~', line[0] == '>':
			values += n
		default:
			start, size := len(buf), n+len("\r\n")
			buf = slices.Grow(buf, size)[:start+size]
			if _, err := io.ReadFull(r, buf[start:]); err != nil {
				return buf, err
			}
		}
	}
	return buf, nil
}

// startsWith reports whether frame is an array or a push whose first element
// ends in word, so that "message" also finds "pmessage".
func startsWith(frame []byte, word string) bool {
	const header = 32 // room for two lengths and the word
	return bytes.Contains(frame[:min(len(frame), header)], []byte(word+"\r\n"))
}
