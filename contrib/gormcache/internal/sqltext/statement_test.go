package sqltext_test

import (
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	_ "github.com/glebarez/sqlite"

	"example.com/layercache/contrib/gormcache/internal/sqltext"
)

// summary lists the tables, with ! after a written one and * for an unknown one, and then the pins.
func summary(s *sqltext.Statement) string {
	var parts []string
	for _, t := range s.Tables {
		part := strings.TrimPrefix(t.Schema+"."+t.Name, ".")
		if t.Name == "" {
			part = "*"
		}
		if t.Written {
			part += "!"
		}
		parts = append(parts, part)
	}
	if s.Rows != nil {
		for _, column := range slices.Sorted(maps.Keys(s.Rows.Pins)) {
			var values []string
			for _, v := range s.Rows.Pins[column] {
				if v.Literal == nil {
					v.Literal = fmt.Sprint("#", v.Arg)
				}
				values = append(values, fmt.Sprint(v.Literal))
			}
			parts = append(parts, column+"="+strings.Join(values, ","))
		}
	}
	return strings.Join(parts, " ")
}

var statements = map[sqltext.Dialect]map[string]string{
	sqltext.Postgres: {
		`SELECT * FROM "Blog"."Posts" p WHERE p."ID" = $2 AND x > $1 ORDER BY 1 FOR NO KEY UPDATE`: "blog.posts id=#1",
		`SELECT extract(year FROM at), a IS DISTINCT FROM b FROM t WHERE id IN (1, 2) OR id = 3`:   "t id=1,2,3",
		`SELECT * FROM a JOIN b USING (id), c LEFT JOIN (d CROSS JOIN e) ON true WHERE id = 1`:     "a b c d e",
		`SELECT * FROM ONLY a, LATERAL (SELECT 1 FROM b) x, f(1) WHERE a.id = 1`:                   "a b f",
		`SELECT ARRAY[(SELECT 1 FROM b)] FROM a WHERE id = 1 AND EXISTS (TABLE a)`:                 "b a a id=1",
		`SELECT * FROM a x (other, id) WHERE id = 1`:                                               "a",
		`SELECT * FROM a WHERE x BETWEEN 1 AND id = 2`:                                             "a",
		`SELECT * FROM a WHERE CASE WHEN x AND id = 1 AND y THEN false ELSE true END`:              "a",
		`SELECT * FROM a WHERE x = 1. OR y AND id = 1`:                                             "a",
		`SELECT * FROM a WHERE x = 1OR y AND id = 1`:                                               "*!",
		`SELECT * FROM a WHERE (x, y) IN (($1, $2), ($3, 4)) AND j ? 'k'`:                          "a x=#0,#2 y=#1,4",
		`SELECT '\', E'\' FROM x', $q$ FROM y $q$ FROM a -- , b`:                                   "a",
		`SELECT 1 /* /* */ FROM a */`:                                                              "*!",
		`SELECT * INTO b FROM a`:                                                                   "*! a",
		`WITH RECURSIVE x (n) AS (SELECT 1 FROM a), y AS MATERIALIZED (TABLE x) SELECT * FROM y`:   "a (with).x (with).y",
		`WITH x AS (UPDATE a SET n = 1 RETURNING n) INSERT INTO b SELECT * FROM x`:                 "a! b! (with).x",
		`UPDATE a SET n = v.n FROM (VALUES (1, 2)) v (id, n) WHERE id = 1`:                         "a!",
		`UPDATE a SET id = $1, n = n + 1 WHERE id = $2 AND n = 3`:                                  "a! id=#1,#0",
		`UPDATE a SET (id, n) = (1, 2) WHERE id = 3`:                                               "a!",
		`DELETE FROM a USING b WHERE id = 1`:                                                       "a! b!",
		`INSERT INTO a (id, n) VALUES (1, now()), (DEFAULT, 2)`:                                    "a!",
		`INSERT INTO a (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET id = a.id + 1`:               "a!",
		`MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE`:                                    "a! b!",
		`EXPLAIN ANALYZE DELETE FROM a`:                                                            "* a!",
		`TRUNCATE a, b RESTART IDENTITY`:                                                           "a! b!",
		`TRUNCATE a CASCADE`:                                                                       "*!",
		`ALTER TABLE a ADD n int REFERENCES b ON DELETE CASCADE`:                                   "a!",
		`ALTER TABLE a RENAME TO b`:                                                                "*!",
		`CREATE UNIQUE INDEX CONCURRENTLY i ON a (n)`:                                              "",
		`SET LOCAL lock_timeout = 1; DO $$ BEGIN END $$`:                                           "* *!",
		`SELECT 'never closed`:                                                                     "*!",
		`SELECT ` + strings.Repeat("(", 1<<20):                                                     "*!",
	},
	sqltext.MySQL: {
		"SELECT * FROM `a` WHERE s = 'it\\'s ?' AND id = ? # OR 1":                     "a id=#0",
		"SELECT * FROM a WHERE id = 1 AND x || y":                                      "a",
		"SELECT * FROM a WHERE id = 1 AND x = 1--1 OR y":                               "a",
		"SELECT * FROM a WHERE id = 1 AND offset = 2 OR y":                             "a",
		"SELECT * FROM a WHERE id = 1 /*! OR 1 */":                                     "*!",
		"SELECT * FROM a USE INDEX FOR ORDER BY (i), b":                                "a b",
		"SELECT replace(s, 'a', 'b'), insert(s, 1, 1, 'c') FROM a LOCK IN SHARE MODE":  "a",
		"INSERT a (id) VALUES (1)":                                                     "a!",
		"INSERT IGNORE INTO a (id) VALUES (1)":                                         "a!",
		"INSERT INTO a (id) VALUES (?) ON DUPLICATE KEY UPDATE id = id, n = VALUES(n)": "a! id=#0",
		"UPDATE LOW_PRIORITY a, b SET a.n = 1, b.n = 2 WHERE a.id = 1":                 "a! b!",
		"DELETE x FROM a x WHERE id = 1":                                               "x! a!",
		"SET autocommit = 1":                                                           "*!",
	},
	sqltext.SQLite: {
		"SELECT * FROM a WHERE id = 1 AND n IN b":     "a * id=1",
		"SELECT * FROM [a]":                           "* a",
		"UPDATE OR REPLACE a SET n = 1 WHERE id = 1":  "a!",
		"SELECT * FROM a WHERE id = 1 UNION SELECT 2": "a",
	},
	sqltext.Other: {
		`INSERT INTO "a" ("id") OUTPUT INSERTED."n" VALUES (@p1);`: "a! id=#0",
		`DELETE a WHERE id = :1`:                                   "a! id=#0",
	},
}

func TestParse(t *testing.T) {
	for dialect, cases := range statements {
		for text, want := range cases {
			if got := summary(sqltext.Parse(dialect, text)); got != want {
				t.Errorf("%.100s: got %q, want %q", text, got, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for dialect, cases := range statements {
		for text := range cases {
			f.Add(uint8(dialect), text[:min(len(text), 200)])
		}
	}
	f.Fuzz(func(t *testing.T, dialect uint8, text string) {
		s := sqltext.Parse(sqltext.Dialect(dialect%4), text)
		if s.Rows == nil {
			return
		}
		for _, values := range s.Rows.Pins {
			if s.Rows.Table >= len(s.Tables) || slices.ContainsFunc(values, func(v sqltext.Value) bool { return v.Literal == nil && v.Arg >= s.Args }) {
				t.Errorf("pins refer to no table or argument: %+v", s.Rows)
			}
		}
	})
}

func randomCondition(r *rand.Rand, depth int) string {
	if depth == 0 {
		return fmt.Sprintf([]string{
			"id = %[1]d", "t.id = %[1]d", "id IN (%d, %d)", "(id, n) = (%d, %d)", "n = %[1]d", "id <= %[1]d", "id = %d + %d",
			"id NOT IN (%[1]d)", "id = %[1]d IS FALSE", "n BETWEEN %d AND id = %d", "id = %[1]d /* OR */", "'OR' <> %[1]d",
		}[r.IntN(12)], r.IntN(4), r.IntN(4))
	}
	return fmt.Sprintf([]string{
		"%s AND %s", "%s AND %s", "%s OR %s", "(%s) AND %s", "%s AND (%s)", "NOT %s AND %s", "NOT (%s) OR %s",
		"CASE WHEN %s THEN %s ELSE 1 END", "(%s) = (%s)",
	}[r.IntN(9)], randomCondition(r, r.IntN(depth)), randomCondition(r, depth-1))
}

func TestPinsCoverTheRowsThatSQLiteFinds(t *testing.T) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	const table = "WITH v (x) AS (VALUES (0), (1), (2), (3), (4)), t (id, n) AS (SELECT * FROM v, v w) "
	r, pinned := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		query := "SELECT id FROM t WHERE " + randomCondition(r, r.IntN(4))
		pins := sqltext.Parse(sqltext.SQLite, query).Rows.Pins["id"]
		if pins == nil {
			continue
		}
		pinned++
		ids := "-1"
		for _, pin := range pins {
			ids += fmt.Sprint(",", pin.Literal)
		}
		var missed int
		if err := db.QueryRow(table + "SELECT count(*) FROM (" + query + ") WHERE id NOT IN (" + ids + ")").Scan(&missed); err != nil || missed > 0 {
			t.Fatalf("%s: pinned to %s, which misses %d rows (%v)", query, ids, missed, err)
		}
	}
	if pinned < 1000 {
		t.Errorf("only %d conditions were pinned", pinned)
	}
}
