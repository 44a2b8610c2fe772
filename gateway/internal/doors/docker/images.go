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
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/signing"
)

// defaultImage stands for the image of a REST request that names none.
const defaultImage = "sallyport.local/default"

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

func (k *call) remember(name, pinned, id string) {
	k.tenant.RememberImage(sandboxes.KnownImage{Tag: tagOf(name), Pinned: pinned, ID: id})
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
	matches := slices.DeleteFunc(k.tenant.Images(), func(i sandboxes.KnownImage) bool { return !strings.HasPrefix(i.ID, "sha256:"+id[1]) })
	switch {
	case len(matches) > 0 && !slices.ContainsFunc(matches, func(i sandboxes.KnownImage) bool { return i.ID != matches[0].ID }):
		return matches[len(matches)-1].Pinned
	case len(id[1]) == 64:
		return "sha256:" + id[1]
	}
	return name
}

// inspectImage returns 404 for an image that does not verify or is denied, so that a client goes on to pull it and sees the reason.
func (d *door) inspectImage(k *call) error {
	image, err := d.Service.Gate.InspectImage(k.ctx, k.who.Principal, k.reference(k.name))
	if refusal, ok := errors.AsType[*signing.Error](err); ok {
		return problem.New(http.StatusNotFound, "image_not_found", "No such image: %s: %v", problem.Shorten(k.name), refusal)
	} else if err != nil {
		return err
	}
	if err := d.mayInspect(k, image); problem.Is(err, client.CodeDenied) {
		return problem.New(http.StatusNotFound, "image_not_found", "No such image: %s: %s", problem.Shorten(k.name), message(problem.From(err)))
	} else if err != nil {
		return err
	}
	k.remember(k.name, image.Pinned(), image.Config)
	s, volumes := image.Settings, object{}
	for _, target := range s.Volumes {
		volumes[target] = object{}
	}
	description := k.describeImage(image)
	description["Os"], description["Architecture"], description["Created"] = "linux", d.Arch(), time.Unix(0, 0).UTC()
	description["RootFS"], description["Metadata"] = object{"Type": "layers", "Layers": []string{}}, object{}
	description["Config"] = object{
		"User": s.User, "WorkingDir": s.WorkDir, "Env": s.Env, "Entrypoint": s.Entrypoint, "Cmd": s.Cmd, "Volumes": volumes, "Labels": s.Labels,
	}
	return rest.Reply(k, http.StatusOK, description)
}

// mayInspect keeps an image's variables and labels from a caller that has not used it and may not pull it.
func (d *door) mayInspect(k *call, image *signing.Image) error {
	if slices.ContainsFunc(k.tenant.Images(), func(i sandboxes.KnownImage) bool { return i.Pinned == image.Pinned() }) {
		return nil
	}
	_, err := d.Service.Gate.Require(k.ctx, k.who, admission.NewPull(image.Pinned()).DryRun())
	return err
}

func (k *call) describeImage(image *signing.Image) object {
	tags := []string{}
	for _, known := range k.tenant.Images() {
		if known.ID == image.Config && known.Tag != "" {
			tags = append(tags, known.Tag)
		}
	}
	return object{"Id": image.Config, "RepoTags": tags, "RepoDigests": []string{image.Pinned()}, "Size": image.Size, "VirtualSize": image.Size}
}

// listImages shows the default image and the caller's own, if they still verify.
func (d *door) listImages(k *call) error {
	filters, err := k.filters("reference", "label", "dangling")
	if err != nil {
		return err
	}
	if old := k.QueryParam("filter"); old != "" {
		filters["reference"] = append(filters["reference"], old)
	}
	if image, err := d.Service.Gate.InspectImage(k.ctx, k.who.Principal, ""); err == nil {
		k.remember(defaultImage, image.Pinned(), image.Config)
	}
	list, listed := []object{}, map[string]bool{}
	for _, known := range slices.Backward(k.tenant.Images()) {
		named := func(pattern string) bool { return isNamed(known, pattern) }
		if listed[known.ID] || !filters.any("reference", named) || !filters.any("dangling", func(v string) bool { return v == "false" || v == "0" }) {
			continue
		}
		image, err := d.Service.Gate.InspectImage(k.ctx, k.who.Principal, known.Pinned)
		if _, unverified := errors.AsType[*signing.Error](err); unverified || (err == nil && !filters.labels(image.Settings.Labels)) {
			continue
		} else if err != nil {
			return err
		}
		summary := k.describeImage(image)
		summary["Labels"], summary["Created"], summary["ParentId"], summary["SharedSize"], summary["Containers"] = image.Settings.Labels, 0, "", -1, -1
		list, listed[known.ID] = append(list, summary), true
	}
	return rest.Reply(k, http.StatusOK, list)
}

func isNamed(i sandboxes.KnownImage, pattern string) bool {
	repository := i.Tag[:max(strings.LastIndex(i.Tag, ":"), 0)]
	return slices.ContainsFunc([]string{i.Tag, repository, i.Pinned}, func(name string) bool {
		matches, _ := path.Match(pattern, name) // a broken pattern matches nothing
		return matches
	})
}

// pull never uses the client's registry credentials: the gateway fetches with its own.
func (d *door) pull(k *call) error {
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
	grant, err := d.Service.Gate.Require(k.ctx, k.who, admission.NewPull(k.reference(name)))
	if err != nil {
		return err
	}
	report := &pullReport{to: json.NewEncoder(k.beginResponse("application/json"))}
	defer report.close()
	decided := grant.Decision()
	image, pinned := decided.Image, decided.PinnedImage()
	report.send(object{"status": "Verified " + image.Repository + " (decision " + decided.ID + ")"})
	err = grant.Pull(k.ctx, func(fetched, total int64) {
		report.send(object{"status": "Downloading", "id": strings.TrimPrefix(image.Config, "sha256:")[:12], "progressDetail": object{"current": fetched, "total": total}})
	})
	if err != nil {
		text := message(d.Service.Gate.Refuse(k.ctx, k.who, "POST "+prefix+"/images/create", err))
		report.send(object{"error": text, "errorDetail": object{"message": text}})
		return nil
	}
	k.remember(strings.TrimPrefix(strings.TrimPrefix(name, "docker.io/"), "library/"), pinned, image.Config)
	_, digest, _ := strings.Cut(pinned, "@")
	report.send(object{"status": "Digest: " + digest})
	report.send(object{"status": "Status: Image is up to date for " + problem.Printable(cmp.Or(tagOf(name), name))})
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
