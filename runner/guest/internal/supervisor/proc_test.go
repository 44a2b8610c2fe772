//go:build linux && (amd64 || arm64)

package supervisor

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
)

func statLine(name string) string {
	return fmt.Sprintf("7 (%s) S 3 7 7 0 -1 0 0 0 0 0 10 20 30 40 20 0 1 0 5 9999 55 0\n", name)
}

func checkStat(t *testing.T, name string) {
	want := procStat{name: name, state: "S", parent: 3, residentPages: 55, cpu: 30 * clockTick, childrenCPU: 70 * clockTick}
	if got, ok := parseStat(statLine(name)); !ok || got != want {
		t.Errorf("the name %q gave %+v", name, got)
	}
}

func TestNoNameChangesTheFiguresOfAProcess(t *testing.T) {
	const letters = "() \n1R"
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		name := make([]byte, random.IntN(16))
		for i := range name {
			name[i] = letters[random.IntN(len(letters))]
		}
		checkStat(t, string(name))
	}
	if got, ok := parseStat(readProc(os.Getpid(), "stat")); !ok || got.parent != int64(os.Getppid()) {
		t.Errorf("this process is %+v", got)
	}
}

func FuzzParseStat(f *testing.F) {
	f.Add(statLine("a"))
	f.Add(") (")
	f.Fuzz(func(t *testing.T, text string) {
		parseStat(text)
		checkStat(t, text)
	})
}
