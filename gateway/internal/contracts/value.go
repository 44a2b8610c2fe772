package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A value, in a contract, a record or an answer, is nil, a bool, a string, a
// json.Number, an []any or a map[string]any. Numbers keep their digits.

// decodeValue reads one value of strict JSON.
func decodeValue(text []byte) (value any, err error) {
	if !jsontext.Value(text).IsValid() {
		return nil, errors.New("not strict JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// maxNumberBytes bounds the work of comparing a number that a module chose.
const maxNumberBytes = 4400

// asRat returns a number as Python holds it: a whole one exactly, and any other as a float.
func asRat(value any) (*big.Rat, bool) {
	number, ok := value.(json.Number)
	if !ok || len(number) > maxNumberBytes {
		return nil, false
	}
	if !strings.ContainsAny(string(number), ".eE") {
		return new(big.Rat).SetString(string(number))
	}
	float, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return nil, false
	}
	rational := new(big.Rat).SetFloat64(float)
	return rational, rational != nil
}

// atMost reports whether a and b are numbers, and a is no more than b.
func atMost(a, b any) bool {
	x, isNumber := asRat(a)
	y, isNumberToo := asRat(b)
	return isNumber && isNumberToo && x.Cmp(y) <= 0
}

// equal compares values. 1 equals 1.0, and neither equals true.
func equal(a, b any) bool {
	switch a := a.(type) {
	case json.Number:
		return atMost(a, b) && atMost(b, a)
	case []any:
		list, ok := b.([]any)
		return ok && slices.EqualFunc(a, list, equal)
	case map[string]any:
		object, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, object, equal)
	}
	return a == b
}

// asInt returns a number that is whole and small enough to count with.
func asInt(value any) (int64, bool) {
	number, ok := asRat(value)
	if !ok || !number.IsInt() || number.Num().BitLen() > 60 {
		return 0, false
	}
	return number.Num().Int64(), true
}

func numberOf(n int64) json.Number { return json.Number(strconv.FormatInt(n, 10)) }

// shorten truncates untrusted text for use in a message.
func shorten(text string) string {
	const maxBytes = 200
	if len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "..."
	}
	return text
}
