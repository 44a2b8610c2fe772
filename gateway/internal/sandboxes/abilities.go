package sandboxes

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/policies"
)

// maxListedImages bounds the images that one description verifies and asks policy about.
const maxListedImages = 128

// Abilities is what one caller may ask of this gateway.
type Abilities struct {
	Principal string   `json:"principal"`
	Role      string   `json:"role"`
	Languages []string `json:"languages"`
	Caches    []string `json:"caches"`
	// Secrets are those that are declared, and that policy lists for the caller.
	Secrets []UsableSecret `json:"secrets"`
	// Images are the default one, those signed here, and those that the caller used lately. A registry may have more.
	Images    []UsableImage      `json:"images"`
	Allowance policies.Allowance `json:"allowance"`
	// Usage is what policy sees as input.usage.
	Usage policies.Usage `json:"usage"`
}

// UsableImage is an image that verifies, and that policy lets the caller have.
type UsableImage struct {
	// Reference is what a request names it by. A request that names none gets the Default.
	Reference string `json:"reference"`
	Manifest  string `json:"manifest"`
	Default   bool   `json:"default,omitempty"`
}

// UsableSecret says how a program uses a secret: it sends the value of the variable Env in one of Headers, to one of Hosts.
type UsableSecret struct {
	Name    string   `json:"name"`
	Env     string   `json:"env"`
	Hosts   []string `json:"hosts"`
	Headers []string `json:"headers"`
}

func (s *Service) usableSecrets(allowance policies.Allowance) []UsableSecret {
	usable, declared := []UsableSecret{}, s.Gate.Settings().Secrets
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if secret := declared[name]; slices.Contains(allowance.Secrets, name) {
			usable = append(usable, UsableSecret{Name: name, Env: secret.Env, Hosts: secret.Hosts, Headers: secret.Headers})
		}
	}
	return usable
}

// Abilities says what a caller may do.
func (s *Service) Abilities(ctx context.Context, who admission.Caller) (Abilities, error) {
	allowance, err := s.Gate.Allowance(ctx, who.Principal)
	abilities := Abilities{
		Principal: who.Name, Role: who.Role, Allowance: allowance, Images: []UsableImage{},
		Languages: slices.Sorted(maps.Keys(s.Languages)),
		Caches:    append([]string{}, slices.Sorted(maps.Keys(s.Gate.Settings().Caches))...),
		Secrets:   s.usableSecrets(allowance),
	}
	if err != nil || who.Role != auth.RoleAgent && who.Role != auth.RoleAdmin {
		return abilities, err
	}
	if abilities.Usage, err = s.Gate.TotalUsage(ctx, who.Principal); err != nil {
		return abilities, err
	}
	usable, err := s.Gate.UsableImages(ctx, who, s.imageCandidates(who.Name))
	for _, ref := range slices.Sorted(maps.Keys(usable)) {
		abilities.Images = append(abilities.Images, UsableImage{Reference: cmp.Or(ref, usable[ref].Pinned()), Manifest: usable[ref].Manifest, Default: ref == ""})
	}
	return abilities, err
}

func (s *Service) imageCandidates(owner string) []string {
	refs := []string{""}
	if s.Images != nil {
		refs = append(refs, s.Images()...)
	}
	for _, known := range s.tenant(owner).Images() {
		refs = append(refs, cmp.Or(known.Tag, known.Pinned))
	}
	return refs[:min(len(refs), maxListedImages)]
}
