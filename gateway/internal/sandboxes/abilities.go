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

// Abilities says what a caller may do.
func (s *Service) Abilities(ctx context.Context, who admission.Caller) (Abilities, error) {
	allowance, err := s.Gate.Allowance(ctx, who.Principal)
	abilities := Abilities{
		Principal: who.Name, Role: who.Role, Allowance: allowance, Images: []UsableImage{},
		Languages: slices.Sorted(maps.Keys(s.Parser.Languages)),
		Caches:    append([]string{}, slices.Sorted(maps.Keys(s.Parser.Caches))...),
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
