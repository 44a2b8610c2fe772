package kube

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sallyport-dev/sallyport/runner"
)

// compare returns [runner.ErrUnenforced], naming each field, unless the cluster stored the Pod that was sent.
func compare(sent *corev1.Pod, stored *storedPod, allowed []string) error {
	strict := json.NewDecoder(bytes.NewReader(stored.rawSpec))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(corev1.PodSpec)); err != nil {
		return runner.Unenforced("the cluster added to the Pod what this release cannot judge (%v); upgrade Sallyport", err)
	}
	changed := differences("spec", reflect.ValueOf(withoutSchedulingFields(&sent.Spec)), reflect.ValueOf(withoutSchedulingFields(&stored.Spec)))
	bound := sent.Spec.NodeName != ""
	if bound {
		// Binding copies these from the node.
		allowed = slices.Concat(allowed, []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion})
	}
	changed = append(changed, changedKeys("metadata.labels", sent.Labels, stored.Labels, allowed)...)
	// Network plugins annotate a Pod once it has a node. By then annotations have had their effect, so they are not compared.
	if !bound {
		changed = append(changed, changedKeys("metadata.annotations", sent.Annotations, stored.Annotations, allowed)...)
	}
	if len(stored.Finalizers) > 0 {
		changed = append(changed, "metadata.finalizers")
	}
	if len(changed) > 0 {
		return runner.Unenforced("the cluster changed the Pod's %s; exempt the namespace from whatever does that", strings.Join(changed, ", "))
	}
	return nil
}

// withoutSchedulingFields clears what Kubernetes' own admission adds. Those fields affect
// only when and where a Pod runs, and how its node pulls the image's digest.
func withoutSchedulingFields(spec *corev1.PodSpec) corev1.PodSpec {
	s := *spec.DeepCopy()
	s.Tolerations, s.NodeSelector, s.Overhead = nil, nil, nil
	s.Priority, s.PriorityClassName, s.PreemptionPolicy = nil, "", nil
	s.ImagePullSecrets = nil
	for _, containers := range [][]corev1.Container{s.InitContainers, s.Containers} {
		for i := range containers {
			containers[i].ImagePullPolicy = ""
		}
	}
	return s
}

// differences names the fields, as deep as a container's, in which two values differ.
func differences(name string, a, b reflect.Value) (fields []string) {
	if equality.Semantic.DeepEqual(a.Interface(), b.Interface()) {
		return nil
	}
	switch a.Interface().(type) {
	case corev1.PodSpec, corev1.Container:
		for field := range a.Type().Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			fields = append(fields, differences(name+"."+key, a.FieldByIndex(field.Index), b.FieldByIndex(field.Index))...)
		}
	case []corev1.Container:
		if a.Len() == 1 && b.Len() == 1 {
			fields = differences(name+"[0]", a.Index(0), b.Index(0))
		}
	}
	if len(fields) == 0 {
		return []string{name}
	}
	return fields
}

// changedKeys names the keys that were changed or removed, and those that were added without being allowed.
func changedKeys(name string, sent, stored map[string]string, allowed []string) (keys []string) {
	all := map[string]string{}
	maps.Copy(all, sent)
	maps.Copy(all, stored)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		want, ours := sent[key]
		if ours && stored[key] != want || !ours && !slices.Contains(allowed, key) {
			keys = append(keys, name+"["+key+"]")
		}
	}
	return keys
}
