package kube

import (
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
	"github.com/sallyport-dev/sallyport/runner/internal/podguest"
)

const (
	labelManager, manager = "app.kubernetes.io/managed-by", "sallyport"
	labelRole             = "dev.sallyport/role"
	annotationDecision    = "dev.sallyport/decision"
	annotationDeadline    = "dev.sallyport/deadline"
	schedulingGate        = "dev.sallyport/compare"
	// taintName is tolerated, so that nodes can be kept for sandboxes.
	taintName = "dev.sallyport/sandboxes"

	containerName = "sandbox"
	sharedMemory  = "/dev/shm"
	// privateFolder cannot be entered by the program's user in the sandbox image. The guest checks that.
	privateFolder = "/root"
	// overcommit is a Pod's CPU limit over its request. Most sandboxes are waiting.
	overcommit = 10
)

// kind begins a Pod's name.
type kind string

const (
	kindSandbox kind = "sandbox"
	kindCanary  kind = "canary"
	kindWitness kind = "witness"
)

// labels are the same for a canary as for a sandbox, so that no policy can tell them apart.
func (k kind) labels() map[string]string {
	if k == kindCanary {
		k = kindSandbox
	}
	return map[string]string{labelManager: manager, labelRole: string(k)}
}

// podFor builds the Pod to create. The launch must have passed [checkLaunch]. Every field that the
// API server would default is set, so that the stored Pod can be compared with this one.
func (c *Cluster) podFor(k kind, launch runner.Launch, nodes []string) *corev1.Pod {
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: string(k) + "-" + strings.ToLower(rand.Text()), Labels: k.labels(),
			Annotations: map[string]string{annotationDecision: launch.Decision, annotationDeadline: runner.FormatDeadline(launch.Deadline)},
		},
		Spec: corev1.PodSpec{
			SchedulingGates: []corev1.PodSchedulingGate{{Name: schedulingGate}},
			SchedulerName:   corev1.DefaultSchedulerName,
			Affinity:        nodeAffinity(nodes),
			Tolerations:     ownTolerations(),

			RestartPolicy:                 corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:         new(max(int64(time.Until(launch.Deadline)/time.Second), 0) + 1),
			TerminationGracePeriodSeconds: new(int64(1)),

			ServiceAccountName: "default", DeprecatedServiceAccount: "default",
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			Hostname:                     launch.Container.Hostname,
			DNSPolicy:                    corev1.DNSNone,
			DNSConfig:                    &corev1.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
			SecurityContext:              &corev1.PodSecurityContext{},
		},
	}
	if class := c.options.RuntimeClasses[launch.Container.Isolation]; class != "" {
		pod.Spec.RuntimeClassName = &class
	}
	for _, name := range c.options.ImagePullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	addContainers(&pod.Spec, launch)
	return pod
}

func nodeAffinity(nodes []string) *corev1.Affinity {
	var selector corev1.NodeSelector
	for _, name := range nodes {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}},
		}})
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &selector}}
}

func addContainers(spec *corev1.PodSpec, launch runner.Launch) {
	c := launch.Container
	main := container(containerName, launch.Image, c)
	mount := func(target string, readOnly bool, folder corev1.EmptyDirVolumeSource) string {
		name := fmt.Sprint("folder-", len(spec.Volumes))
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &folder}})
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: target, ReadOnly: readOnly})
		return name
	}
	mounted := func(target string) bool {
		return slices.ContainsFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == target })
	}
	sized := func(medium corev1.StorageMedium, bytes int64) corev1.EmptyDirVolumeSource {
		return corev1.EmptyDirVolumeSource{Medium: medium, SizeLimit: resource.NewQuantity(bytes, resource.BinarySI)}
	}
	for _, t := range c.Tmpfs {
		mount(path.Clean(t.Target), false, sized(corev1.StorageMediumMemory, t.SizeBytes))
	}
	switch {
	case mounted(sharedMemory):
	case c.ShmBytes > 0:
		mount(sharedMemory, false, sized(corev1.StorageMediumMemory, c.ShmBytes))
	case c.Namespaces.IPC == "none":
		mount(sharedMemory, true, corev1.EmptyDirVolumeSource{})
	}
	for _, folder := range diskFolders(c) {
		if !mounted(folder) {
			mount(folder, false, sized(corev1.StorageMediumDefault, c.Limits.DiskBytes))
		}
	}
	// The termination log is a world-writable file on the node's disk, so it goes where the user cannot reach it.
	main.TerminationMessagePath = path.Join(privateFolder, ".termination-log")
	if launch.Image.GuestFrom != nil || mounted(privateFolder) {
		home := runner.GuestDir
		spec.InitContainers = []corev1.Container{installer(launch, mount(home, true, corev1.EmptyDirVolumeSource{}))}
		main.TerminationMessagePath = path.Join(home, podguest.PrivateFile)
	}
	if isRoot(c) {
		// No mode keeps root out of a folder, but it cannot look under a mount. The guest checks that too.
		mount(path.Join(runner.GuestDir, podguest.CoverLink), true, corev1.EmptyDirVolumeSource{})
		main.SecurityContext.RunAsNonRoot = new(false)
		for _, name := range c.CapAdd {
			main.SecurityContext.Capabilities.Add = append(main.SecurityContext.Capabilities.Add, corev1.Capability(name))
		}
	}
	main.Command = guestCommand(podguest.Await, runner.FormatDeadline(launch.Deadline), main.TerminationMessagePath)
	spec.Containers = []corev1.Container{main}
}

// diskFolders are those that a container with a disk can write to, whatever its image has there. Nothing else makes them in a Pod.
func diskFolders(c runner.Container) []string {
	if c.Limits.DiskBytes == 0 {
		return nil
	}
	folders := []string{"/tmp", runner.Workspace}
	for _, m := range c.Mounts { // all are anonymous volumes
		folders = append(folders, path.Clean(m.Target))
	}
	return folders
}

// installer copies the guest into a volume, as another user than the program's.
func installer(launch runner.Launch, volume string) corev1.Container {
	const target = "/.install"
	c := container("guest", launch.Image.GuestSource(), launch.Container)
	c.Command = guestCommand(podguest.Install, target)
	c.VolumeMounts = []corev1.VolumeMount{{Name: volume, MountPath: target}}
	c.SecurityContext.RunAsUser = new(*c.SecurityContext.RunAsUser%(1<<16-3) + 1)
	return c
}

func container(name string, image runner.Image, c runner.Container) corev1.Container {
	uid, gid, _ := c.UserIDs()
	// A request equal to the limit is also what keeps a node from giving the Pod swap.
	memory := *resource.NewQuantity(c.Limits.MemoryBytes+c.Overhead.MemoryBytes, resource.BinarySI)
	cpu := func(millicores int64) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceMemory: memory, corev1.ResourceCPU: *resource.NewMilliQuantity(max(millicores, 1), resource.DecimalSI)}
	}
	resources := corev1.ResourceRequirements{Limits: cpu(c.Limits.Millicores), Requests: cpu(c.Limits.Millicores / overcommit)}
	if c.Limits.DiskBytes > 0 {
		// The node adds up the root and the folders on its disk, and evicts a Pod that is past this.
		disk := *resource.NewQuantity(c.Limits.DiskBytes, resource.BinarySI)
		resources.Limits[corev1.ResourceEphemeralStorage], resources.Requests[corev1.ResourceEphemeralStorage] = disk, disk
	}
	return corev1.Container{
		Name:            name,
		Image:           image.Repository + "@" + image.Manifest,
		ImagePullPolicy: corev1.PullIfNotPresent,
		WorkingDir:      "/",
		Env:             []corev1.EnvVar{{Name: "GOMAXPROCS", Value: "1"}},
		Resources:       resources,
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: &uid, RunAsGroup: &gid, RunAsNonRoot: new(true),
			Privileged: new(false), AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem: &c.ReadOnly,
			Capabilities:           &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:         &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		TerminationMessagePath:   corev1.TerminationMessagePathDefault,
		TerminationMessagePolicy: corev1.TerminationMessageReadFile,
	}
}

func guestCommand(args ...string) []string {
	return append([]string{guest.Path, podguest.Flag}, args...)
}
