package admin

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin/doctor"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner"
)

// certificateWarningPeriod is how long before a TLS certificate expires the doctor warns of it.
const certificateWarningPeriod = 14 * 24 * time.Hour

// DoctorReport is what [Admin.Doctor] found.
type DoctorReport struct {
	// OK says that no check failed. There may be warnings.
	OK       bool             `json:"ok"`
	Findings []doctor.Finding `json:"findings"`
}

// Doctor checks the state folder, the engine, the log and the policy, and tests each
// isolation tier from inside real sandboxes. Its requests are recorded, as system:doctor.
// Each finding goes to onFinding, if that is not nil, as it is made.
func (a *Admin) Doctor(ctx context.Context, onFinding func(doctor.Finding)) (DoctorReport, error) {
	report := DoctorReport{OK: true}
	a.runChecks(ctx, func(findings ...doctor.Finding) (passed bool) {
		passed = ctx.Err() == nil
		for _, finding := range findings {
			passed = passed && finding.Status != doctor.Fail
			report.Findings = append(report.Findings, finding)
			if onFinding != nil && ctx.Err() == nil {
				onFinding(finding)
			}
		}
		report.OK = report.OK && passed
		return passed
	})
	return report, ctx.Err()
}

// runChecks continues after a failure wherever the later checks are still possible.
func (a *Admin) runChecks(ctx context.Context, add func(...doctor.Finding) (passed bool)) {
	// As another user, opening the log could leave files that serve cannot read.
	if !add(a.checkUser()) {
		return
	}
	var secrets []string
	if a.Config.TLS.Key != "" {
		secrets = append(secrets, a.Path(a.Config.TLS.Key))
		add(a.checkTLS(time.Now()))
	}
	secrets = append(secrets, slices.DeleteFunc(a.Live().SecretFiles(), func(file string) bool { return request.Within(file, a.Dir) })...)
	add(doctor.Modes(a.Dir, secrets...)...)
	remote := a.AssumedFacts().Remote
	// A replica on a cluster keeps neither the log nor images in its folder.
	if !remote || a.Config.Database.URL == "" {
		add(doctor.Disk("disk", a.Dir, ledger.DefaultMinFreeBytes, `free some space, or move the state folder; "sallyport image prune" removes unused images`))
	}
	// A remote back end is checked later, since its canaries need the log and the image.
	var facts runner.Facts
	if !remote {
		facts = a.checkLocalBackend(ctx, add)
	}
	log, err := a.OpenLedger(ctx)
	if err != nil {
		add(doctor.Failed("log", err.Error(), logFix))
		return
	}
	if !add(a.checkLog(ctx, log)) {
		_ = log.Close() // nothing is to be written after a damaged record
		return
	}
	c, err := core.OpenOn(ctx, a.Folder, log, 0)
	if err != nil {
		add(doctor.Failed("load", err.Error(), "correct what this names; serve would not start"))
		return
	}
	defer c.Close()
	prober := doctor.Prober{Service: c.Service, Image: c.Trust.SandboxImage(), Caller: doctor.Caller()}
	imageWorks := add(checkImage(ctx, c, "image", prober.Image, `run "sallyport init" again, and check that trust/local.yaml names keys/image.pub`))
	if ref := a.Config.Image.Default; ref != "" {
		add(checkImage(ctx, c, "image.default", ref, `sign it, or change image.default in config.yaml; "sallyport image verify" says more`))
	}
	if !remote {
		add(a.checkImageKey())
	}
	add(prober.Policy(ctx)...)
	if !imageWorks {
		return
	}
	if remote {
		c.WatchBackend()
		facts = a.diagnose(ctx, c.Backend, add)
		c.BackendState.Refresh(ctx) // the last canary may not have done so yet
	}
	prober.Kernel, prober.Unenforced = facts.Kernel, facts.Unenforced
	if facts.VM != nil {
		prober.BootID = runner.BootID()
	}
	for _, tier := range facts.Tiers {
		add(prober.Tier(ctx, tier, tier == a.Config.Isolation.Default)...)
	}
}

func (a *Admin) checkUser() doctor.Finding {
	info, err := os.Stat(a.Dir)
	if err != nil {
		return doctor.Failed("user", err.Error(), "run doctor as the state folder's owner")
	}
	return doctor.User(int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid(), os.Getenv("SALLYPORT_TOKEN") != "")
}

func (a *Admin) checkTLS(now time.Time) doctor.Finding {
	const fix = "put a current certificate and its key where tls in config.yaml says, and restart serve"
	pair, err := a.KeyPair()
	if err != nil {
		return doctor.Failed("keys.tls", err.Error(), fix)
	}
	end := pair.Leaf.NotAfter
	detail := "the certificate's last day is " + end.Format(time.DateOnly)
	switch {
	case now.After(end):
		return doctor.Failed("keys.tls", detail, fix)
	case end.Sub(now) < certificateWarningPeriod:
		return doctor.Warned("keys.tls", detail, fix)
	}
	return doctor.Passed("keys.tls", "%s", detail)
}

// diagnose returns no tiers unless the back end can start sandboxes.
func (a *Admin) diagnose(ctx context.Context, backend runner.Backend, add func(...doctor.Finding) bool) runner.Facts {
	facts, diagnoses := backend.Diagnose(ctx, a.Config.Isolation.Default)
	for _, d := range diagnoses {
		switch {
		case d.Fix == "":
			add(doctor.Passed(d.Check, "%s", d.Detail))
		case d.Warning:
			add(doctor.Warned(d.Check, d.Detail, d.Fix))
		default:
			add(doctor.Failed(d.Check, d.Detail, d.Fix))
		}
	}
	return facts
}

func (a *Admin) checkLocalBackend(ctx context.Context, add func(...doctor.Finding) bool) runner.Facts {
	backend, err := a.OpenBackend()
	if err != nil {
		add(doctor.Failed("engine", err.Error(), "check engine.host in config.yaml, DOCKER_HOST and the Docker context"))
		return runner.Facts{}
	}
	defer backend.Close()
	facts := a.diagnose(ctx, backend, add)
	if facts.Tiers != nil {
		add(doctor.Sockets(facts.PlainAddress, facts.Sockets)...)
	}
	// An engine in a virtual machine or on another host has a disk that cannot be seen from here.
	if _, err := os.Stat(facts.DataDir); err == nil {
		add(doctor.Disk("engine.disk", facts.DataDir, ledger.DefaultMinFreeBytes, `free some space; "sallyport image prune" removes unused images`))
	}
	return facts
}

const logFix = `keep a copy of the state folder as evidence; "sallyport audit verify" says more, and "sallyport audit restore" brings a backup in`

func (a *Admin) checkLog(ctx context.Context, log *ledger.Ledger) doctor.Finding {
	key, err := log.Key(ctx)
	if err != nil {
		return doctor.Failed("log", err.Error(), logFix)
	}
	report, err := log.Verify(ctx, audit.Trust{Key: &key}, nil)
	if err != nil {
		return doctor.Failed("log", err.Error(), logFix)
	}
	if err := log.Healthy(ctx); err != nil {
		return doctor.Failed("log", err.Error(), "make room on the state folder's disk, and check that this user can write to "+ledger.DatabaseFile)
	}
	return doctor.Passed("log", "it takes records, and all %d verify under the folder's key; only a checkpoint kept elsewhere shows that none was rewritten", report.Records)
}

func checkImage(ctx context.Context, c *core.Core, check, ref, fix string) doctor.Finding {
	image, err := c.Trust.Verify(ctx, ref)
	if err != nil {
		return doctor.Failed(check, err.Error(), fix)
	}
	return doctor.Passed(check, "%s is signed by a trusted key", image.Pinned())
}

func (a *Admin) checkImageKey() doctor.Finding {
	if _, err := os.Stat(a.Path(state.ImageKeyFile)); err != nil {
		return doctor.Warned("keys.image", "no image can be built or signed here: "+err.Error(), "put "+state.ImageKeyFile+" back before the next upgrade")
	}
	return doctor.Passed("keys.image", "the key that signs images is present")
}
