package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"filippo.io/age"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// unseal opens the values of a decision's variables, and checks each against the commitment that was recorded beside it.
func unseal(record audit.Record, keyFile string) (values map[string]string, err error) {
	text, err := textfile.Read(keyFile)
	if err != nil {
		return nil, fmt.Errorf("--unseal: %w", err)
	}
	lines := bytes.Split(text, []byte("\n"))
	for i, line := range lines {
		lines[i] = bytes.TrimSpace(line)
	}
	identities, err := age.ParseIdentities(bytes.NewReader(bytes.Join(lines, []byte("\n"))))
	if err != nil {
		return nil, fmt.Errorf(`--unseal: %s has no age private key, such as "age-keygen" writes`, keyFile)
	}
	sealed := record.Payloads[audit.PayloadSealed]
	switch _, was := record.Leaf.Payloads[audit.PayloadSealed]; {
	case record.Erased:
		return nil, errors.New("the record's payloads were erased")
	case !was && slices.Contains(record.Leaf.Partial, audit.PartialEnv):
		return nil, errors.New("the values of its variables were not kept, because audit.seal_to was not set")
	case !was:
		return nil, errors.New("this request set no variables; those of a sandbox are in the decision that created it")
	case sealed == nil:
		return nil, errors.New("your role may not read sealed variables")
	}
	plain, err := age.Decrypt(bytes.NewReader(sealed), identities...)
	if _, other := errors.AsType[*age.NoIdentityMatchError](err); other {
		return nil, fmt.Errorf("the variables are sealed to another key than that in %s", keyFile)
	} else if err != nil {
		return nil, err
	}
	var variables []audit.Variable
	if err := errors.Join(json.NewDecoder(plain).Decode(&values), json.Unmarshal(record.Payloads[audit.PayloadEnv], &variables)); err != nil {
		return nil, err
	}
	if len(values) != len(variables) || slices.ContainsFunc(variables, func(v audit.Variable) bool { return audit.Commit(v.Salt, []byte(values[v.Name])) != v.Commitment }) {
		return nil, fmt.Errorf("%w: the sealed values are not those that the record commits to", audit.ErrInvalid)
	}
	return values, nil
}
