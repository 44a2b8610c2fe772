package ledger

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	_ "embed" // for the dictionary
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// dictionaryV1 is part of the stored format: a change to it needs new encodings.
//
//go:embed dictionary-v1.txt
var dictionaryV1 []byte

// The first byte of a body is its encoding. Both use the dictionary. S2 takes a
// quarter of the time on a small record, and Zstandard packs a large one tighter.
const (
	encodingZstd = 1
	encodingS2   = 2
	maxS2Bytes   = 4 << 10
)

const secretSize = 32

// A secret is random, and belongs to one record. The salts and the key of that
// record's payloads derive from it, so overwriting it erases them wherever the
// database may have left a copy.
type secret []byte

func (s secret) derive(purpose string) []byte {
	sum := sha256.Sum256(append(slices.Clip(s), purpose...))
	return sum[:]
}

// salt differs for each payload, so that showing one payload reveals nothing about the others.
func (s secret) salt(name string) []byte { return s.derive("salt " + name) }

func (s secret) erased() bool { return bytes.Equal(s, make([]byte, secretSize)) }

// crypt encrypts or decrypts in place. A key seals one body only, and the leaf's
// commitments authenticate it, so there is no nonce and no tag.
func (s secret) crypt(data []byte) error {
	block, err := aes.NewCipher(s.derive("body"))
	if err != nil {
		return err
	}
	cipher.NewCTR(block, make([]byte, aes.BlockSize)).XORKeyStream(data, data)
	return nil
}

// codec turns the payloads of a record into its stored body and back.
type codec struct {
	small   *s2.Dict
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

func newCodec() (codec, error) {
	workers := min(runtime.GOMAXPROCS(0), 8)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderDictRaw(1, dictionaryV1), zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(workers))
	if err != nil {
		return codec{}, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderDictRaw(1, dictionaryV1),
		zstd.WithDecoderMaxMemory(2*MaxPayloadBytes), zstd.WithDecoderConcurrency(workers))
	return codec{small: s2.MakeDict(dictionaryV1, nil), encoder: encoder, decoder: decoder}, err
}

func (c codec) seal(s secret, payloads map[string][]byte) ([]byte, error) {
	size := 0
	for name, payload := range payloads {
		size += len(name) + len(payload) + 2*binary.MaxVarintLen32
	}
	plain := make([]byte, 0, size)
	for _, name := range slices.Sorted(maps.Keys(payloads)) {
		plain = appendField(appendField(plain, []byte(name)), payloads[name])
	}
	body := c.compress(plain)
	return body, s.crypt(body[1:])
}

func (c codec) compress(plain []byte) []byte {
	if len(plain) <= maxS2Bytes {
		return append([]byte{encodingS2}, c.small.Encode(nil, plain)...)
	}
	return c.encoder.EncodeAll(plain, append(make([]byte, 0, len(plain)/4), encodingZstd))
}

func (c codec) decompress(encoding byte, data []byte) ([]byte, error) {
	if encoding == encodingZstd {
		return c.decoder.DecodeAll(data, nil)
	}
	if size, err := s2.DecodedLen(data); encoding != encodingS2 || err != nil || size > maxS2Bytes {
		return nil, errors.New("they are in no known encoding")
	}
	return c.small.Decode(nil, data)
}

// open decrypts body in place.
func (c codec) open(s secret, body []byte) (map[string][]byte, error) {
	if len(body) == 0 {
		return nil, errors.New("its payloads are empty")
	}
	if err := s.crypt(body[1:]); err != nil {
		return nil, err
	}
	plain, err := c.decompress(body[0], body[1:])
	if err != nil {
		return nil, fmt.Errorf("its payloads are damaged: %w", err)
	}
	payloads := map[string][]byte{}
	for len(plain) > 0 {
		name, rest, okName := cutField(plain)
		payload, rest, okPayload := cutField(rest)
		if !okName || !okPayload {
			return nil, errors.New("its payloads are cut short")
		}
		payloads[string(name)], plain = payload, rest
	}
	return payloads, nil
}

func appendField(to, field []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

func cutField(data []byte) (field, rest []byte, ok bool) {
	length, n := binary.Uvarint(data)
	if n <= 0 || length > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(length)
	return data[n:end:end], data[end:], true
}
