package podguest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// socket is abstract, so only the Pod's own network namespace has it.
	socket = "@sallyport-guest"
	// handOverTimeout is how long either process waits for the other. A Pod whose gateway
	// died while starting it ends after this.
	handOverTimeout = 2 * time.Minute
	streamCount     = 3
)

func await(deadlineText, terminationLog string, supervise func(time.Time) error) error {
	deadline, err := time.Parse(time.RFC3339Nano, deadlineText)
	if err != nil {
		return err
	}
	holder, err := acceptOne(time.Now().Add(min(handOverTimeout, time.Until(deadline))))
	if err != nil {
		return fmt.Errorf("waiting for the gateway: %w", err)
	}
	if err := takeStreams(holder); err != nil {
		return fmt.Errorf("taking the gateway's streams: %w", err)
	}
	if err := checkConfinement(terminationLog); err != nil {
		return err
	}
	go func() {
		// Runtimes differ in what becomes of an exec's streams once its process has gone.
		_, _ = holder.Read(make([]byte, 1))
		os.Exit(1)
	}()
	return supervise(deadline)
}

func acceptOne(until time.Time) (*net.UnixConn, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := listener.SetDeadline(until); err != nil {
		return nil, err
	}
	return listener.AcceptUnix()
}

// takeStreams replaces standard error too, so that not even a crash reaches the node's log.
func takeStreams(holder *net.UnixConn) error {
	control := make([]byte, unix.CmsgSpace(4*streamCount))
	_, n, _, _, err := holder.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return err
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control[:max(n, unix.CmsgLen(0))])
	if err != nil {
		return err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err == nil && len(fds) != streamCount {
		err = fmt.Errorf("got %d descriptors", len(fds))
	}
	for number, fd := range fds {
		err = errors.Join(err, unix.Dup3(fd, number, 0), unix.Close(fd))
	}
	return err
}

// checkConfinement looks for what an image can loosen and a Pod cannot forbid.
func checkConfinement(terminationLog string) error {
	if unix.Getuid() == 0 {
		if _, err := os.Lstat(terminationLog); !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf(`the node's runtime did not hide %s from root; set "root: false" in the profile`, terminationLog)
		}
		return nil // root chooses its own groups
	}
	if unix.Access(terminationLog, unix.W_OK) == nil {
		return fmt.Errorf("programs could fill the node's disk through %s; build the image on a base whose /root has mode 0700", terminationLog)
	}
	groups, err := unix.Getgroups()
	if extra := slices.DeleteFunc(groups, func(id int) bool { return id == unix.Getgid() }); len(extra) > 0 {
		return fmt.Errorf("the image's /etc/group puts the user in the groups %v, which were not admitted", extra)
	}
	return err
}

// handOver lasts as long as the first process.
func handOver() error {
	// Programs run as the same user, so this process makes itself non-dumpable. It turns off the
	// garbage collector so that it needs no new thread, since programs can use up the process limit.
	// It must change no rlimit: under gVisor it shares them with the first process.
	debug.SetGCPercent(-1)
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	first, err := dialFirstProcess()
	if err != nil {
		return err
	}
	defer first.Close()
	if _, _, err := first.WriteMsgUnix([]byte{0}, unix.UnixRights(0, 1, 2), nil); err != nil {
		return err
	}
	_, _ = first.Read(make([]byte, 1)) // nothing is ever sent
	return nil
}

func dialFirstProcess() (*net.UnixConn, error) {
	for deadline := time.Now().Add(handOverTimeout); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		if err == nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}
