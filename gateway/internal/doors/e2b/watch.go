package e2b

import (
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

type watchRequest struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive"`
}

func (d *door) startWatch(k *call, asked watchRequest) (*sandboxes.Watch, error) {
	name, err := k.path(asked.Path)
	if err != nil {
		return nil, err
	}
	watch, err := d.Service.Watch(k.ctx, k.who, k.id, name, asked.Recursive)
	return watch, naming(name, err)
}

func describeEvent(watch *sandboxes.Watch, event admission.Event) object {
	kinds := [...]string{
		admission.EventCreated: "CREATE", admission.EventWritten: "WRITE", admission.EventRemoved: "REMOVE",
		admission.EventRenamed: "RENAME", admission.EventModeChanged: "CHMOD",
	}
	return object{"name": strings.TrimPrefix(strings.TrimPrefix(event.Path, watch.Folder), "/"), "type": "EVENT_TYPE_" + kinds[event.Kind]}
}

func (d *door) watch(k *call, asked watchRequest, send sender) error {
	watch, err := d.startWatch(k, asked)
	if err != nil {
		return err
	}
	defer watch.Close()
	k.share.Close() // each poll has its own
	if err := send(object{"start": object{}}); err != nil {
		return err
	}
	lastKeepAlive := time.Now()
	return naming(watch.Folder, watch.Follow(k.ctx, k.who, func(events []admission.Event) error {
		for _, event := range events {
			if err := send(object{"filesystem": describeEvent(watch, event)}); err != nil {
				return err
			}
		}
		if time.Since(lastKeepAlive) < keepAlive {
			return nil
		}
		lastKeepAlive = time.Now()
		return send(object{"keepalive": object{}})
	}))
}

func (d *door) createWatcher(k *call, asked watchRequest) (object, error) {
	watch, err := d.startWatch(k, asked)
	if err != nil {
		return nil, err
	}
	return object{"watcherId": watch.ID}, nil
}

type watcherRequest struct {
	ID string `json:"watcherId"`
}

func pollWatcher(k *call, asked watcherRequest) (object, error) {
	watch, err := k.sandbox.FindWatch(asked.ID)
	if err != nil {
		return nil, err
	}
	found, err := watch.Poll(k.ctx, k.who)
	events := []object{}
	for _, event := range found {
		events = append(events, describeEvent(watch, event))
	}
	return object{"events": events}, naming(watch.Folder, err)
}

func removeWatcher(k *call, asked watcherRequest) (object, error) {
	watch, err := k.sandbox.FindWatch(asked.ID)
	if err == nil {
		watch.Close()
	}
	return object{}, err
}
