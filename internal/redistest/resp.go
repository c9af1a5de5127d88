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

// commandName returns the first word of a command, as its client wrote it.
func commandName(command []byte) string {
	const nameLine = 2 // after the number of words and the length of the first
	if lines := bytes.SplitN(command, []byte("\r\n"), nameLine+2); len(lines) > nameLine {
		return string(lines[nameLine])
	}
	return ""
}
