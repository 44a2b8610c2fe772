package contracts

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

const (
	declined = `{"error_code": "DECLINED", "retryable": false, "attempts": 4, "outcome": "failure"}`
	timedOut = `{"error_code": "TIMEOUT", "retryable": true, "attempts": 2, "outcome": "success"}`
	header   = "error_code,retryable,attempts,outcome\n"
)

// utf16LE encodes ASCII text as UTF-16 with a BOM.
func utf16LE(text string) string {
	return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
}

func TestDataAsPeopleSaveIt(t *testing.T) {
	fields := parse(t, Example).fields
	want := []record{
		{"error_code": "DECLINED", "retryable": false, "attempts": json.Number("4"), "outcome": "failure"},
		{"error_code": "TIMEOUT", "retryable": true, "attempts": json.Number("2"), "outcome": "success"},
	}
	for name, text := range map[string]string{
		"an array":             "[" + declined + ",\n" + timedOut + "]",
		"lines":                declined + "\n" + timedOut,
		"lines from Windows":   "\uFEFF\r\n" + declined + "\r\n\r\n" + timedOut + "\r\n",
		"an object around":     `{"version": 1, "trajectories": [` + declined + "," + timedOut + "]}",
		"more fields":          `{"id": 7, "steps": [{}], ` + declined[1:] + timedOut,
		"other spellings":      `{"errorCode": "DECLINED", "Retryable": "False", "attempts": 4.0, "outcome": "FAILURE"}` + timedOut,
		"CSV":                  header + "DECLINED,false,4,failure\nTIMEOUT,true,2,success",
		"a spreadsheet's CSV":  "\uFEFFOutcome;Error Code;Retryable;Attempts;\r\n\"Failure\"; DECLINED ;FALSE;4;\r\n;;;;\r\nsuccess;TIMEOUT;TRUE;2;\r\n",
		"tabs between columns": strings.ReplaceAll(header+"DECLINED,no,4,failure\nTIMEOUT,1,2,success", ",", "\t"),
		"UTF-16":               utf16LE("[" + declined + ",\r\n" + timedOut + "]"),
	} {
		t.Run(name, func(t *testing.T) {
			data, err := parseData(fields, []byte(text))
			must(t, err)
			same(t, want, data.records)
		})
	}
}

func TestBadDataIsNamed(t *testing.T) {
	fields := parse(t, Example).fields
	change := func(from, to string) string { return timedOut + "\n" + strings.Replace(declined, from, to, 1) }
	for text, want := range map[string]string{
		change(`"failure"`, `"failed"`):     `line 2: outcome is "failed", and must be one of success, failure`,
		change(`4`, `0`):                    `line 2: attempts is 0, and must be a whole number, at least 1`,
		change(`4`, `2.5`):                  `line 2: attempts is 2.5, and must be a whole number, at least 1`,
		change(`4`, `1e999999999`):          `line 2: attempts is 1e999999999, and must be a whole number, at least 1`,
		change(`false`, `null`):             `line 2: retryable is null, and must be true or false`,
		change(`"DECLINED"`, `null`):        `line 2: error_code is null, and must be a string`,
		change(`attempts`, `tries`):         `line 2: the record needs one field named attempts`,
		change(`}`, `, "outcome": "x"}`):    `line 2 is not valid JSON: duplicate object member name`,
		change(`}`, ``):                     `line 2 is not valid JSON: unexpected EOF`,
		"[" + timedOut + ", 7]":             `record 2: a record must be an object`,
		header + "A,true,1,success\nB,true": `line 3: the record needs one field named attempts`,
		header + "A,true,1,success,5":       `line 2 has more cells than the header; put quotes around a cell that holds ','`,
		"error_code,outcome\nA,success":     `it is not a JSON array, JSON lines, or CSV whose first line names each of these once: error_code, retryable, attempts, outcome`,
		"[\x00]\x00":                        `it is not UTF-8 text; save it as that`,
	} {
		_, err := parseData(fields, []byte(text))
		same(t, want, fmt.Sprint(err))
	}
}

func TestEveryFormGivesTheSameRecords(t *testing.T) {
	fields, random := parse(t, Example).fields, rand.New(rand.NewPCG(3, 4))
	for range 100 {
		var want []record
		var lines, table strings.Builder
		rows := csv.NewWriter(&table)
		must(t, rows.Write(fieldNames(fields)))
		for range 1 + random.IntN(5) {
			code := "E" + []string{`"`, ",", ";", "\n", "é", "[{", "$x"}[random.IntN(7)] + "1"
			r := record{"error_code": code, "retryable": random.IntN(2) == 0, "attempts": numberOf(1 + random.Int64N(1<<59)), "outcome": "failure"}
			want = append(want, r)
			must(t, json.NewEncoder(&lines).Encode(r))
			must(t, rows.Write([]string{code, fmt.Sprint(r["retryable"]), fmt.Sprint(r["attempts"]), "failure"}))
		}
		rows.Flush()
		array, err := json.MarshalIndent(want, "", " ")
		must(t, err)
		for _, text := range []string{string(array), lines.String(), table.String()} {
			data, err := parseData(fields, []byte(text))
			must(t, err)
			same(t, want, data.records)
		}
	}
}

func FuzzData(f *testing.F) {
	f.Add("[" + declined + "]")
	f.Add(declined + "\n" + timedOut)
	f.Add(header + "A,true,1,success")
	fields := parse(f, Example).fields
	f.Fuzz(func(t *testing.T, text string) {
		data, err := parseData(fields, []byte(text))
		if err != nil || len(data.records) == 0 {
			return
		}
		written, err := json.Marshal(data.records)
		must(t, err)
		again, err := parseData(fields, written)
		must(t, err)
		same(t, data.records, again.records)
	})
}
