package admission

import (
	"bytes"
	"encoding/json"

	"filippo.io/age"
)

// sealVariables returns the values of variables as a JSON object in an age file, which the gateway cannot open.
func sealVariables(env map[string]string, to age.Recipient) ([]byte, error) {
	var sealed bytes.Buffer
	plain, err := age.Encrypt(&sealed, to)
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(plain).Encode(env); err != nil {
		return nil, err
	}
	err = plain.Close()
	return sealed.Bytes(), err
}
