package sqltext

import (
	"strconv"
	"strings"
)

type tokenKind int

const (
	nothing   tokenKind = iota // past either end of a run of tokens
	word                       // a keyword or a bare name, in lower case
	quoted                     // a name in quotes, in lower case and without them
	number                     // begins with a digit
	text                       // a string whose content is its value
	escaped                    // any other string
	parameter                  // a placeholder for an argument
	symbol                     // one character
	group                      // all from an opening bracket to its closing one
)

type token struct {
	kind  tokenKind
	text  string // of a group, its opening bracket
	arg   int    // of a parameter, the index of its argument
	inner tokens // of a group
}

// is reports whether t is one of these keywords or symbols.
func (t token) is(texts ...string) bool {
	if t.kind == word || t.kind == symbol {
		for _, text := range texts {
			if t.text == text {
				return true
			}
		}
	}
	return false
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

func (t token) isParens() bool { return t.kind == group && t.text == "(" }

// tokens are those of one level of brackets.
type tokens []token

func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// index returns the position of the first of these keywords or symbols, or len(ts).
// A word after a dot is a name, whatever it spells.
func (ts tokens) index(texts ...string) int {
	for i, t := range ts {
		if t.is(texts...) && !ts.at(i-1).is(".") {
			return i
		}
	}
	return len(ts)
}

func (ts tokens) has(texts ...string) bool { return ts.index(texts...) < len(ts) }

func (ts tokens) from(i int) tokens { return ts[min(i, len(ts)):] }

// split returns the runs between separators.
func (ts tokens) split(separator string) (runs []tokens) {
	for {
		i := ts.index(separator)
		if runs = append(runs, ts[:i]); i == len(ts) {
			return runs
		}
		ts = ts[i+1:]
	}
}

// maxDepth bounds the nesting of brackets, and so all recursion over tokens.
const maxDepth = 200

// A lexer cuts SQL into tokens. It gives up wherever it might disagree with the server
// on what is a string or a comment.
type lexer struct {
	dialect Dialect
	rest    string
	args    int // how many arguments the parameters so far need
	failed  bool
}

// level returns the tokens up to the closing bracket, or up to the end if depth is 0.
func (l *lexer) level(depth int) (ts tokens) {
	for l.rest != "" && !l.failed && depth <= maxDepth {
		switch c := l.rest[0]; {
		case c <= ' ':
			l.take(1)
		case l.skipComment():
		case c == '(' || c == '[':
			ts = append(ts, token{kind: group, text: l.take(1), inner: l.level(depth + 1)})
		case c == ')' || c == ']':
			l.take(1)
			l.failed = depth == 0
			return ts
		default:
			ts = append(ts, l.token())
		}
	}
	l.failed = l.failed || depth > 0
	return ts
}

func (l *lexer) take(n int) (taken string) {
	taken, l.rest = l.rest[:n], l.rest[n:]
	return taken
}

// through takes all up to and including end, and returns what came before it.
func (l *lexer) through(end string) string {
	before, after, found := strings.Cut(l.rest, end)
	l.rest, l.failed = after, l.failed || !found
	return before
}

func (l *lexer) skipComment() bool {
	dashes := strings.HasPrefix(l.rest, "--")
	if l.dialect == MySQL {
		dashes = dashes && (len(l.rest) == 2 || l.rest[2] <= ' ') || l.rest[0] == '#'
	}
	switch {
	case dashes:
		var line string
		line, l.rest, _ = strings.Cut(l.rest, "\n")
		l.failed = strings.Contains(strings.TrimSuffix(line, "\r"), "\r") // PostgreSQL ends it there
	case strings.HasPrefix(l.rest, "/*"):
		l.take(2)
		switch body := l.through("*/"); l.dialect {
		case MySQL: // runs those that begin with ! or M!
			l.failed = l.failed || strings.HasPrefix(strings.TrimPrefix(body, "M"), "!")
		case Postgres, Other: // may nest them
			l.failed = l.failed || strings.Contains(body+"*", "/*")
		}
	default:
		return false
	}
	return true
}

func (l *lexer) token() token {
	c, numbered := l.rest[0], l.numberedPrefix()
	switch {
	case c == '\'' || c == '"' && l.dialect == MySQL:
		return l.string(l.dialect == MySQL)
	case l.dialect == Postgres && (strings.HasPrefix(l.rest, "E'") || strings.HasPrefix(l.rest, "e'")):
		l.take(1)
		return l.string(true)
	case c == '"' || c == '`':
		return token{kind: quoted, text: strings.ToLower(l.string(false).text)}
	case c == '?' && l.dialect != Postgres:
		l.take(1)
		l.args++
		return token{kind: parameter, arg: l.args - 1}
	case numbered > 0:
		l.take(numbered)
		n, err := strconv.Atoi(l.take(l.span(0, isDigit)))
		l.args, l.failed = max(l.args, n), err != nil || n == 0
		return token{kind: parameter, arg: n - 1}
	case c == '$' && l.dialect == Postgres:
		l.take(1)
		l.through("$" + l.through("$") + "$")
		return token{kind: escaped}
	case isDigit(c):
		return l.number()
	case inWord(c):
		return token{kind: word, text: strings.ToLower(l.take(l.span(0, inWord)))}
	}
	return token{kind: symbol, text: l.take(1)}
}

// number takes a number. Some servers let a keyword follow it without a space, as in 1OR.
func (l *lexer) number() token {
	digits := l.take(l.span(0, func(c byte) bool { return inWord(c) || c == '.' }))
	l.failed = strings.Trim(strings.ToLower(digits), "0123456789._abcdefx") != ""
	return token{kind: number, text: digits}
}

// numberedPrefix returns the length of what precedes the number, if a parameter such as $1 is next.
func (l *lexer) numberedPrefix() int {
	var prefixes []string
	switch l.dialect {
	case Postgres:
		prefixes = []string{"$"}
	case Other:
		prefixes = []string{"$", "@p", ":"}
	}
	for _, prefix := range prefixes {
		if strings.HasPrefix(l.rest, prefix) && l.span(len(prefix), isDigit) > len(prefix) {
			return len(prefix)
		}
	}
	return 0
}

// string takes what is in quotes, in which a doubled quote stands for one.
func (l *lexer) string(backslashes bool) token {
	quote, kind := l.rest[0], text
	if quote != '\'' { // in MySQL, this is a string or a name depending on sql_mode
		kind = escaped
	}
	for i := 1; i < len(l.rest); i++ {
		switch c := l.rest[i]; {
		case c == '\\' && backslashes, c == quote && i+1 < len(l.rest) && l.rest[i+1] == quote:
			kind = escaped
			i++
		case c == quote:
			return token{kind: kind, text: l.take(i + 1)[1:i]}
		}
	}
	l.failed = true
	return token{}
}

// span returns the end of the run of matching bytes that begins at start.
func (l *lexer) span(start int, matches func(byte) bool) int {
	for start < len(l.rest) && matches(l.rest[start]) {
		start++
	}
	return start
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func inWord(c byte) bool {
	return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c == '$' || c >= 0x80
}
