package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/signing"
)

const (
	// defaultImage stands for the image of a REST request that names none.
	defaultImage = "sallyport.local/default"
	// keptImages bounds the images that a principal's list shows.
	keptImages = 64
	// imagesKept is how long that list outlasts the last call of a principal with no containers.
	imagesKept = 24 * time.Hour
)

// knownImage is one that a principal has pulled or run. Others' images are not listed.
type knownImage struct {
	// tag is empty if it was named only by a digest.
	tag, pinned, id string
}

func pinned(image client.Image) string {
	if image.Index != nil {
		return image.Repository + "@" + *image.Index
	}
	return image.Repository + "@" + image.Manifest
}

var imageID = regexp.MustCompile(`^(?:sha256:)?([0-9a-f]{4,64})$`)

// tagOf returns a name with its tag, or "" for a digest or an ID.
func tagOf(name string) string {
	switch {
	case strings.Contains(name, "@") || imageID.MatchString(name):
		return ""
	case strings.Contains(path.Base(name), ":"):
		return name
	}
	return name + ":latest"
}

func (s *space) remember(name, pinned, id string) {
	image := knownImage{tag: tagOf(name), pinned: pinned, id: id}
	s.mu.Lock()
	defer s.mu.Unlock()
	if image.tag == "" && slices.ContainsFunc(s.images, func(i knownImage) bool { return i.pinned == pinned }) {
		return
	}
	s.images = slices.DeleteFunc(s.images, func(i knownImage) bool { return i.tag == image.tag && (i.tag != "" || i.pinned == pinned) })
	s.images = append(s.images[max(len(s.images)-keptImages+1, 0):], image)
}

func (s *space) knownImages() []knownImage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.images)
}

// reference turns a client's name for an image into the gate's. It trusts nothing: the gate verifies the result.
func (k *call) reference(name string) string {
	if tagOf(name) == tagOf(defaultImage) {
		return ""
	}
	id := imageID.FindStringSubmatch(name)
	if id == nil {
		return name
	}
	matches := slices.DeleteFunc(k.space.knownImages(), func(i knownImage) bool { return !strings.HasPrefix(i.id, "sha256:"+id[1]) })
	switch {
	case len(matches) > 0 && !slices.ContainsFunc(matches, func(i knownImage) bool { return i.id != matches[0].id }):
		return matches[len(matches)-1].pinned
	case len(id[1]) == 64:
		return "sha256:" + id[1]
	}
	return name
}

// inspectImage answers 404 for an image that does not verify or is denied, so that a client goes on to pull it and is told why.
func (d *Door) inspectImage(k *call) error {
	image, err := d.Gate.InspectImage(k.ctx, k.who, k.reference(k.name))
	if refusal, ok := errors.AsType[*signing.Error](err); ok {
		return problem.New(http.StatusNotFound, "image_not_found", "No such image: %s: %v", shorten(k.name), refusal)
	} else if err != nil {
		return err
	}
	if err := d.mayInspect(k, image); hasCode(err, client.CodeDenied) {
		return problem.New(http.StatusNotFound, "image_not_found", "No such image: %s: %s", shorten(k.name), problem.From(err).Detail)
	} else if err != nil {
		return err
	}
	k.space.remember(k.name, image.Pinned(), image.Config)
	s, volumes := image.Settings, object{}
	for _, target := range s.Volumes {
		volumes[target] = object{}
	}
	description := k.space.describeImage(image)
	description["Os"], description["Architecture"], description["Created"] = "linux", d.Arch(), time.Unix(0, 0).UTC()
	description["RootFS"], description["Metadata"] = object{"Type": "layers", "Layers": []string{}}, object{}
	description["Config"] = object{
		"User": s.User, "WorkingDir": s.WorkDir, "Env": s.Env, "Entrypoint": s.Entrypoint, "Cmd": s.Cmd, "Volumes": volumes, "Labels": s.Labels,
	}
	return rest.Reply(k, http.StatusOK, description)
}

// mayInspect keeps an image's variables and labels from a caller that has not used it and may not pull it.
func (d *Door) mayInspect(k *call, image *signing.Image) error {
	if slices.ContainsFunc(k.space.knownImages(), func(i knownImage) bool { return i.pinned == image.Pinned() }) {
		return nil
	}
	req := admission.Request{Action: policies.ActionPull, DryRun: true}
	req.Facts.Image = image.Pinned()
	_, _, err := d.admit(k.ctx, k.who, req)
	return err
}

func (s *space) describeImage(image *signing.Image) object {
	tags := []string{}
	for _, known := range s.knownImages() {
		if known.id == image.Config && known.tag != "" {
			tags = append(tags, known.tag)
		}
	}
	return object{"Id": image.Config, "RepoTags": tags, "RepoDigests": []string{image.Pinned()}, "Size": image.Size, "VirtualSize": image.Size}
}

// listImages shows the default image and the caller's own, if they still verify.
func (d *Door) listImages(k *call) error {
	filters, err := k.filters("reference", "label", "dangling")
	if err != nil {
		return err
	}
	if old := k.QueryParam("filter"); old != "" {
		filters["reference"] = append(filters["reference"], old)
	}
	if image, err := d.Gate.InspectImage(k.ctx, k.who, ""); err == nil {
		k.space.remember(defaultImage, image.Pinned(), image.Config)
	}
	list, listed := []object{}, map[string]bool{}
	for _, known := range slices.Backward(k.space.knownImages()) {
		if listed[known.id] || !filters.any("reference", known.isNamed) || !filters.any("dangling", func(v string) bool { return v == "false" || v == "0" }) {
			continue
		}
		image, err := d.Gate.InspectImage(k.ctx, k.who, known.pinned)
		if _, unverified := errors.AsType[*signing.Error](err); unverified || (err == nil && !filters.labels(image.Settings.Labels)) {
			continue
		} else if err != nil {
			return err
		}
		summary := k.space.describeImage(image)
		summary["Labels"], summary["Created"], summary["ParentId"], summary["SharedSize"], summary["Containers"] = image.Settings.Labels, 0, "", -1, -1
		list, listed[known.id] = append(list, summary), true
	}
	return rest.Reply(k, http.StatusOK, list)
}

func (i knownImage) isNamed(pattern string) bool {
	repository := i.tag[:max(strings.LastIndex(i.tag, ":"), 0)]
	return slices.ContainsFunc([]string{i.tag, repository, i.pinned}, func(name string) bool {
		matches, _ := path.Match(pattern, name) // a broken pattern matches nothing
		return matches
	})
}

// pull never uses the client's registry credentials: the gateway fetches with its own.
func (d *Door) pull(k *call) error {
	name, tag := k.QueryParam("fromImage"), k.QueryParam("tag")
	switch {
	case name == "" || k.QueryParam("fromSrc") != "":
		return problem.New(http.StatusForbidden, "endpoint_not_served", `Sallyport does not serve "import"; pull a signed image by its name`)
	case len(name)+len(tag) > maxNameBytes:
		return problem.Invalid("fromImage", "longer than %d bytes", maxNameBytes)
	case tag != "":
		name, _, _ = strings.Cut(name, "@")
		if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
			name = name[:colon]
		}
		name += map[bool]string{true: "@", false: ":"}[strings.Contains(tag, ":")] + tag
	}
	if err := d.checkPlatform(k); err != nil {
		return err
	}
	req := admission.Request{Action: policies.ActionPull}
	req.Facts.Image = k.reference(name)
	decision, grant, err := d.admit(k.ctx, k.who, req)
	if err != nil {
		return err
	}
	report := &pullReport{to: json.NewEncoder(k.openStream("application/json"))}
	defer report.close()
	image := decision.Image
	report.send(object{"status": "Verified " + image.Repository + " (decision " + decision.ID + ")"})
	err = grant.Pull(k.ctx, func(p client.Progress) {
		report.send(object{"status": "Downloading", "id": strings.TrimPrefix(image.Config, "sha256:")[:12], "progressDetail": object{"current": p.Bytes, "total": p.Total}})
	})
	if err != nil {
		text := message(d.refuse(k, "POST "+prefix+"/images/create", err))
		report.send(object{"error": text, "errorDetail": object{"message": text}})
		return nil
	}
	k.space.remember(strings.TrimPrefix(strings.TrimPrefix(name, "docker.io/"), "library/"), pinned(image), image.Config)
	_, digest, _ := strings.Cut(pinned(image), "@")
	report.send(object{"status": "Digest: " + digest})
	report.send(object{"status": "Status: Image is up to date for " + printable(cmp.Or(tagOf(name), name))})
	return nil
}

// pullReport takes progress from the back end's goroutine, which may outlive the request.
type pullReport struct {
	mu sync.Mutex
	to *json.Encoder
}

func (r *pullReport) send(line object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.to != nil && r.to.Encode(line) != nil {
		r.to = nil
	}
}

func (r *pullReport) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.to = nil
}
