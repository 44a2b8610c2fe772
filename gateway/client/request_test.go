package client_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

func TestEncodeChoosesTextUnlessItInflates(t *testing.T) {
	for name, c := range map[string]struct{ data, want string }{
		"a few zeros":     {"a\x00\x00\x00", client.EncodingUTF8},
		"a coloured log":  {strings.Repeat("\x1b[32mok\x1b[0m a test\r\n", 10_000), client.EncodingUTF8},
		"empty lines":     {strings.Repeat("\n", 100_000), client.EncodingUTF8},
		"a file of zeros": {strings.Repeat("\x00", 100_000), client.EncodingBase64},
		"not UTF-8":       {"\xff", client.EncodingBase64},
	} {
		if _, encoding := client.Encode([]byte(c.data)); encoding != c.want {
			t.Errorf("%s: got %s, want %s", name, encoding, c.want)
		}
	}
}

func FuzzEncode(f *testing.F) {
	f.Add([]byte("\x00"), uint16(9000))
	f.Add([]byte("é\"\n"), uint16(9000))
	f.Add([]byte("\xff"), uint16(1))
	f.Fuzz(func(t *testing.T, part []byte, times uint16) {
		data := bytes.Repeat(part[:min(len(part), 16)], int(times))
		text, encoding := client.Encode(data)
		if back, err := client.Decode(text, encoding); err != nil || !bytes.Equal(back, data) {
			t.Fatalf("the data did not come back from %s: %v", encoding, err)
		}
		var sent bytes.Buffer
		encoder := json.NewEncoder(&sent)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(text); err != nil || sent.Len() > 3*len(data)+5<<10 {
			t.Fatalf("%d bytes became %d: %v", len(data), sent.Len(), err)
		}
	})
}
