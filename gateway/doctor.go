package gateway

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin/doctor"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/runner/docker"
)

// certificateNotice is how long before its end a TLS certificate is worth a warning.
const certificateNotice = 14 * 24 * time.Hour

// Finding is the result of one of [State.Doctor]'s checks.
type Finding = doctor.Finding

// DoctorReport is what [State.Doctor] found.
type DoctorReport struct {
	// OK says that no check failed. There may be warnings.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// Doctor checks the state folder, the engine, the log and the policy, and proves each
// isolation tier from inside real sandboxes. Its requests are recorded, as system:doctor.
// Each finding goes to found, if that is not nil, as it is made.
func (s *State) Doctor(ctx context.Context, found func(Finding)) (DoctorReport, error) {
	report := DoctorReport{OK: true}
	s.examine(ctx, func(findings ...Finding) (passed bool) {
		passed = ctx.Err() == nil
		for _, finding := range findings {
			passed = passed && finding.Status != doctor.Fail
			report.Findings = append(report.Findings, finding)
			if found != nil && ctx.Err() == nil {
				found(finding)
			}
		}
		report.OK = report.OK && passed
		return passed
	})
	return report, ctx.Err()
}

// examine goes on past a failure wherever the later checks can still be made.
func (s *State) examine(ctx context.Context, note func(...Finding) (passed bool)) {
	// As another user, opening the log could leave files that serve cannot read.
	if !note(s.examineUser()) {
		return
	}
	var secrets []string
	if s.config.TLS.Key != "" {
		secrets = append(secrets, s.path(s.config.TLS.Key))
		note(s.examineTLS(time.Now()))
	}
	note(doctor.Modes(s.dir, secrets...)...)
	onCluster := s.config.Kubernetes.Enabled()
	// A replica on a cluster keeps neither the log nor images in its folder.
	if !onCluster || s.config.Database.URL == "" {
		note(doctor.Disk("disk", s.dir, ledger.DefaultMinFreeBytes, `free some space, or move the state folder; "sallyport image prune" removes unused images`))
	}
	var facts docker.Facts
	var engineWorks bool
	if !onCluster {
		facts, engineWorks = s.examineEngine(ctx, note)
	}
	log, err := s.openLedger(ctx)
	if err != nil {
		note(doctor.Failed("log", err.Error(), mendLog))
		return
	}
	if !note(s.examineLog(ctx, log)) {
		_ = log.Close() // nothing is to be written after a damaged record
		return
	}
	c, err := s.assembleOn(ctx, log, 0)
	if err != nil {
		note(doctor.Failed("load", err.Error(), "correct what this names; serve would not start"))
		return
	}
	defer c.close()
	prober := doctor.Prober{Desk: c.desk, Image: c.trust.sandbox.Load().pinned(), Kernel: facts.Kernel,
		Caller: jobs.Caller{Principal: auth.Principal{Name: "system:doctor", Role: auth.RoleAgent}, Door: admission.DoorInternal}}
	imageWorks := note(c.examineImage(ctx, "image", prober.Image, `run "sallyport init" again, and check that trust/local.yaml names keys/image.pub`))
	if ref := s.config.Image.Default; ref != "" {
		note(c.examineImage(ctx, "image.default", ref, `sign it, or change image.default in config.yaml; "sallyport image verify" says more`))
	}
	if !onCluster {
		note(s.examineImageKey())
	}
	note(prober.Policy(ctx)...)
	if onCluster && imageWorks {
		c.examineCluster(ctx, prober, note)
	}
	if engineWorks && imageWorks {
		for _, tier := range facts.Tiers {
			note(prober.Tier(ctx, tier, tier == s.config.Isolation.Default)...)
		}
	}
}

func (s *State) examineUser() Finding {
	info, err := os.Stat(s.dir)
	if err != nil {
		return doctor.Failed("user", err.Error(), "run doctor as the state folder's owner")
	}
	return doctor.User(int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid(), os.Getenv("SALLYPORT_TOKEN") != "")
}

func (s *State) examineTLS(now time.Time) Finding {
	const mend = "put a current certificate and its key where tls in config.yaml says, and restart serve"
	pair, err := s.keyPair()
	if err != nil {
		return doctor.Failed("keys.tls", err.Error(), mend)
	}
	end := pair.Leaf.NotAfter
	detail := "the certificate's last day is " + end.Format(time.DateOnly)
	switch {
	case now.After(end):
		return doctor.Failed("keys.tls", detail, mend)
	case end.Sub(now) < certificateNotice:
		return doctor.Warned("keys.tls", detail, mend)
	}
	return doctor.Passed("keys.tls", "%s", detail)
}

func (s *State) examineEngine(ctx context.Context, note func(...Finding) bool) (facts docker.Facts, works bool) {
	engine, err := s.openEngine()
	if err == nil {
		defer engine.Close()
		asking, cancel := context.WithTimeout(ctx, engineTimeout)
		defer cancel()
		facts, err = engine.Facts(asking)
	}
	if err != nil {
		return facts, note(doctor.Failed("engine", err.Error(), "start Docker, let this user reach its socket, and check engine.host in config.yaml and DOCKER_HOST"))
	}
	if len(facts.Lacks) > 0 {
		return facts, note(doctor.Failed("engine", "the engine lacks "+strings.Join(facts.Lacks, ", "),
			`use Docker 20.10 or later with its default seccomp profile, on cgroup v2 or with swapaccount=1; "docker info" lists what is missing`))
	}
	note(doctor.Passed("engine", "Docker %s on cgroup v%s, with the tiers %s", facts.Version, facts.CgroupVersion, strings.Join(facts.Tiers, ", ")))
	host := cmp.Or(s.config.Engine.Host, os.Getenv("DOCKER_HOST"))
	note(doctor.Sockets(host, os.Getenv("DOCKER_CERT_PATH") != "", facts.Sockets)...)
	// An engine in a virtual machine or on another host has a disk that cannot be seen from here.
	if _, err := os.Stat(facts.RootDir); err == nil {
		note(doctor.Disk("engine.disk", facts.RootDir, ledger.DefaultMinFreeBytes, `free some space; "sallyport image prune" removes unused images`))
	}
	if tier := s.config.Isolation.Default; !slices.Contains(facts.Tiers, tier) {
		note(doctor.Failed("engine.tier", fmt.Sprintf("the engine has no runtime %q for the default tier, %s", s.config.Isolation.Runtimes[tier], tier),
			`add it to the engine's runtimes, or choose another tier with "sallyport init --isolation"`))
	}
	return facts, true
}

const mendLog = `keep a copy of the state folder as evidence; "sallyport audit verify" says more, and "sallyport audit restore" brings a backup in`

func (s *State) examineLog(ctx context.Context, log *ledger.Ledger) Finding {
	key, err := log.Key(ctx)
	if err != nil {
		return doctor.Failed("log", err.Error(), mendLog)
	}
	report, err := log.Verify(ctx, audit.Trust{Key: &key}, nil)
	if err != nil {
		return doctor.Failed("log", err.Error(), mendLog)
	}
	if err := log.Healthy(ctx); err != nil {
		return doctor.Failed("log", err.Error(), "make room on the state folder's disk, and check that this user can write to "+ledger.DatabaseFile)
	}
	return doctor.Passed("log", "it takes records, and all %d verify under the folder's key; only a checkpoint kept elsewhere shows that none was rewritten", report.Records)
}

func (c *core) examineImage(ctx context.Context, check, ref, mend string) Finding {
	image, err := c.trust.Verify(ctx, ref)
	if err != nil {
		return doctor.Failed(check, err.Error(), mend)
	}
	return doctor.Passed(check, "%s is signed by a trusted key", image.Pinned())
}

func (s *State) examineImageKey() Finding {
	if _, err := os.Stat(s.path(imageKeyFile)); err != nil {
		return doctor.Warned("keys.image", "no image can be built or signed here: "+err.Error(), "put "+imageKeyFile+" back before the next upgrade")
	}
	return doctor.Passed("keys.image", "the key that signs images is present")
}
