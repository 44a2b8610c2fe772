package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

// callTimeout bounds a call that must finish even if its caller has left.
const callTimeout = 30 * time.Second

// api makes the few calls that the back end needs. client-go's typed clients would
// link every API group, and drop the fields of a Pod that they do not know.
type api struct {
	namespace string
	config    *rest.Config
	http      *http.Client
	rest      *rest.RESTClient
}

func connect(kubeconfig, namespace string) (_ *api, err error) {
	a := &api{namespace: namespace}
	if kubeconfig != "" {
		a.config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	} else if a.config, err = rest.InClusterConfig(); errors.Is(err, rest.ErrNotInCluster) {
		err = errors.New("this process is not in a Pod; name a file in kubernetes.kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("finding the cluster: %w", err)
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	a.config.APIPath, a.config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	a.config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	a.config.UserAgent, a.config.WarningHandler = "sallyport", rest.NoWarnings{}
	a.config.QPS = -1 // the gate limits starts, and the API server has its own flow control
	if a.http, err = rest.HTTPClientFor(a.config); err != nil {
		return nil, err
	}
	a.rest, err = rest.RESTClientForConfigAndClient(a.config, a.http)
	return a, err
}

func (a *api) pods(verb string) *rest.Request {
	return a.rest.Verb(verb).Namespace(a.namespace).Resource("pods")
}

func call[T any](ctx context.Context, doing string, request *rest.Request) (*T, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, wrapError(doing, err)
	}
	body, _ := result.Raw() // its error is the one above, without the server's message
	answer := new(T)
	return answer, json.Unmarshal(body, answer)
}

// wrapError marks an API server that cannot be reached, or is too busy, as unavailable.
func wrapError(doing string, err error) error {
	_, unreachable := errors.AsType[*net.OpError](err)
	if unreachable || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) {
		return fmt.Errorf("%w: %s: %w", runner.ErrUnavailable, doing, err)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// storedPod is a Pod as the API server returned it.
type storedPod struct {
	corev1.Pod
	// rawSpec has also the fields that this release does not know.
	rawSpec json.RawMessage
}

func (p *storedPod) UnmarshalJSON(text []byte) error {
	var raw struct{ Spec json.RawMessage }
	err := errors.Join(json.Unmarshal(text, &p.Pod), json.Unmarshal(text, &raw))
	p.rawSpec = raw.Spec
	return err
}

func (a *api) create(ctx context.Context, pod *corev1.Pod) (*storedPod, error) {
	body, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	// Strict, or a server that lacks a field would drop it.
	return call[storedPod](ctx, "creating the Pod",
		a.pods(http.MethodPost).Param("fieldValidation", metav1.FieldValidationStrict).SetHeader("Content-Type", "application/json").Body(body))
}

func (a *api) removeSchedulingGate(ctx context.Context, name string) (*storedPod, error) {
	return call[storedPod](ctx, "releasing the Pod",
		a.pods(http.MethodPatch).Name(name).SetHeader("Content-Type", "application/merge-patch+json").Body([]byte(`{"spec":{"schedulingGates":null}}`)))
}

// remove deletes a Pod. Without force it stays until its node says that it has
// stopped, because a network plugin forgets the policy of a Pod that is gone.
func (a *api) remove(ctx context.Context, name string, force bool) error {
	request := a.pods(http.MethodDelete).Name(name)
	if force {
		request = request.Param("gracePeriodSeconds", "0")
	}
	if err := request.Do(ctx).Error(); err != nil && !apierrors.IsNotFound(err) {
		return wrapError("removing the Pod "+name, err)
	}
	return nil
}

var errGone = errors.New("the Pod was deleted")

// await watches a Pod until done returns true, and returns that state. With an error it returns the last state that it saw.
func (a *api) await(ctx context.Context, last *storedPod, done func(*storedPod) bool) (*storedPod, error) {
	for !done(last) {
		// From the last version seen, so that a deletion is never missed.
		events, err := a.pods(http.MethodGet).Param("watch", "true").Param("fieldSelector", "metadata.name="+last.Name).
			Param("resourceVersion", last.ResourceVersion).Stream(ctx)
		if err != nil {
			return last, wrapError("watching the Pod", err)
		}
		last, err = readEvents(json.NewDecoder(events), last, done)
		_ = events.Close()
		if err == nil || errors.Is(err, errGone) {
			return last, err
		}
		// The watch was cut, or that version is too old to start from.
		select {
		case <-ctx.Done():
			return last, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
		current, err := a.get(ctx, last.Name)
		if err != nil {
			return last, err
		}
		last = current
	}
	return last, nil
}

func (a *api) get(ctx context.Context, name string) (*storedPod, error) {
	return call[storedPod](ctx, "reading the Pod", a.pods(http.MethodGet).Name(name))
}

func readEvents(events *json.Decoder, last *storedPod, done func(*storedPod) bool) (*storedPod, error) {
	for !done(last) {
		var event struct {
			Type   string
			Object *storedPod
		}
		switch err := events.Decode(&event); {
		case err != nil:
			return last, err
		case event.Type == "DELETED":
			return last, errGone
		case event.Object == nil || event.Type == "ERROR":
			return last, errors.New("the watch failed")
		}
		last = event.Object
	}
	return last, nil
}

// exec runs a command in a Pod's container, and returns its standard streams.
func (a *api) exec(pod string, command []string) (*guest.Stream, error) {
	request := a.pods(http.MethodGet).Name(pod).SubResource("exec").Param("container", containerName).
		Param("stdin", "true").Param("stdout", "true").Param("stderr", "true")
	for _, arg := range command {
		request = request.Param("command", arg)
	}
	executor, err := remotecommand.NewWebSocketExecutor(a.config, http.MethodGet, request.URL().String())
	if err != nil {
		return nil, err
	}
	stdin, toGuest := io.Pipe()
	return guest.NewStream(toGuest, func(ctx context.Context, stdout, stderr io.Writer) error {
		// Without an empty logger, client-go would log each closed connection as an error.
		return executor.StreamWithContext(klog.NewContext(ctx, klog.Logger{}), remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: stderr})
	}), nil
}
