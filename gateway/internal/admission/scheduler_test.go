package admission

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// attempt is a reservation that may still be waiting.
type attempt struct {
	*Reservation
	done chan error
}

var errWaiting = errors.New("still waiting")

func (r *Reservation) start(ctx context.Context, need amount) attempt {
	a := attempt{r, make(chan error, 1)}
	go func() { a.done <- r.grow(ctx, need) }()
	synctest.Wait()
	return a
}

func (a attempt) want(t *testing.T, want error) attempt {
	t.Helper()
	synctest.Wait()
	got := errWaiting
	select {
	case got = <-a.done:
	default:
	}
	if !errors.Is(got, want) {
		t.Fatalf("%s got %v, want %v", a.principal, got, want)
	}
	return a
}

func TestCapacityScheduler(t *testing.T) {
	type ask func(principal string, mebibytes int64) attempt
	for name, test := range map[string]func(*testing.T, ask){
		"the headroom is for those who hold little": func(t *testing.T, ask ask) {
			ask("a", 7168).want(t, nil)
			ask("a", 1).want(t, errWaiting)
			ask("b", 600).want(t, errWaiting)
			ask("c", 512).want(t, nil)
			ask("c", 1).want(t, errWaiting)
			ask("d", 512).want(t, nil)
			ask("e", 1).want(t, errWaiting)
		},
		"so are the last slots": func(t *testing.T, ask ask) {
			for range 14 {
				ask("a", 1).want(t, nil)
			}
			ask("a", 1).want(t, errWaiting)
			ask("b", 1).want(t, nil)
		},
		"one container may take the whole budget": func(t *testing.T, ask ask) {
			ask("a", 8192).want(t, nil)
		},
		"what fits passes what waits": func(t *testing.T, ask ask) {
			first := ask("a", 4096).want(t, nil)
			large := ask("b", 4096).want(t, errWaiting)
			ask("c", 1024).want(t, nil)
			first.Release()
			large.want(t, nil)
		},
		"a stream of others does not starve a large waiter": func(t *testing.T, ask ask) {
			older, newer := ask("a", 2048).want(t, nil), ask("a", 2048).want(t, nil)
			large := ask("b", 6144).want(t, errWaiting)
			time.Sleep(10 * time.Second)
			older.Release()
			next := ask("a", 2048).want(t, errWaiting)
			ask("c", 512).want(t, nil)
			ask("d", 512).want(t, nil)
			ask("e", 512).want(t, errWaiting)
			newer.Release()
			large.want(t, nil)
			next.want(t, errWaiting)
		},
		"a waiter that holds much does not hold back one that holds less": func(t *testing.T, ask ask) {
			ask("a", 4096).want(t, nil)
			ask("a", 4096).want(t, errWaiting)
			time.Sleep(10 * time.Second)
			ask("b", 2048).want(t, nil)
		},
		"those behind a waiter go on when its time is up": func(t *testing.T, ask ask) {
			ask("a", 4096).want(t, nil)
			large := ask("b", 4096).want(t, errWaiting)
			time.Sleep(10 * time.Second)
			behind := ask("c", 1024).want(t, errWaiting)
			time.Sleep(20 * time.Second)
			large.want(t, errNoRoom)
			behind.want(t, nil)
		},
		"one principal cannot fill the queue": func(t *testing.T, ask ask) {
			ask("a", 8192).want(t, nil)
			for range 4 {
				ask("b", 1).want(t, errWaiting)
			}
			ask("b", 1).want(t, errNoRoom)
			ask("c", 1).want(t, errWaiting)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScheduler(t.Context(), Capacity{Containers: 16, MemoryBytes: 8192 * mib, Queue: 8, QueueWait: 30 * time.Second}.limits())
				test(t, func(principal string, mebibytes int64) attempt {
					return s.reservation(principal).start(t.Context(), amount{1, mebibytes * mib})
				})
			})
		})
	}
}

func TestAWaiterOverItsShareBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, whole := newResources(t.Context()).requests, amount{bytes: requestBytesEach}
		s.reservation("a").start(t.Context(), amount{bytes: mib}).want(t, nil)
		over := s.reservation("a").start(t.Context(), whole).want(t, errWaiting)
		time.Sleep(shareWait / 2)
		s.reservation("b").start(t.Context(), whole).want(t, nil)
		time.Sleep(shareWait / 2)
		over.want(t, errOverShare)
	})
}

// Many responses grow in steps, far past the share and the total, and a few of their readers leave.
func TestGrowingResponsesFinishWithinTheBound(t *testing.T) {
	const responseBytes = 10 * mib
	for _, principals := range []int{1, 12} {
		synctest.Test(t, func(t *testing.T) {
			s := newResources(t.Context()).responses
			bound := min(int64(principals)*responseBytesEach, responseBytesTotal) + int64(min(principals, responseOverdrafts))*responseBytes
			var mu sync.Mutex
			var held int64
			add := func(n int64) {
				mu.Lock()
				defer mu.Unlock()
				if held += n; held > bound {
					t.Errorf("%d principals hold %d bytes, past the bound of %d", principals, held, bound)
				}
			}
			var all sync.WaitGroup
			for n := range 96 {
				all.Go(func() {
					random, r := rand.New(rand.NewPCG(1, uint64(n))), s.reservation(fmt.Sprint(n%principals))
					ctx, leave := context.WithCancel(t.Context())
					defer leave()
					if n%10 == 0 {
						time.AfterFunc(5*time.Millisecond, leave)
					}
					var mine int64
					for mine < responseBytes {
						step := min(1+random.Int64N(mib), responseBytes-mine)
						if err := r.grow(ctx, amount{bytes: step}); err != nil {
							if ctx.Err() == nil {
								t.Errorf("response %d: %v", n, err)
							}
							break
						}
						mine += step
						add(step)
						time.Sleep(time.Millisecond)
					}
					add(-mine)
					r.Release()
				})
			}
			all.Wait()
			if s.used != (amount{}) || s.passed != (amount{}) || s.overdrawn != 0 || len(s.holders)+len(s.waiters) != 0 {
				t.Errorf("the scheduler still holds %+v", s)
			}
		})
	}
}

func TestReservationsShrinkAndStayReleased(t *testing.T) {
	s := newResources(t.Context()).requests
	r := s.reservation("a")
	if !r.TryGrow(requestBytesEach) || r.TryGrow(1) {
		t.Fatal("a reservation must grow to the share, and no further")
	}
	r.Shrink(1)
	if !s.reservation("a").TryGrow(1) {
		t.Error("what one reservation gave back is not free for the next")
	}
	r.Release()
	r.Release()
	if grew := r.TryGrow(1); grew || s.used.bytes != 1 {
		t.Errorf("a released reservation grew: %t, and %d bytes are in use", grew, s.used.bytes)
	}
}
