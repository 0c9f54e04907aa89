// Writes cpu.pprof, with labels, and heap.pprof.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

var kept [][]byte
var sink int

func inlined(i int) int { return i*i ^ sink }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano())
}

//go:noinline
func spin(length time.Duration) {
	for start := cpuTime(); cpuTime()-start < length; {
		for i := 0; i < 100000; i++ {
			sink += inlined(i)
		}
	}
}

//go:noinline
func keep() { kept = append(kept, make([]byte, 1<<20)) }

func main() {
	cpu, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(cpu)
	for _, job := range []string{"1", "10"} {
		pprof.Do(context.Background(), pprof.Labels("job", job), func(context.Context) { spin(80 * time.Millisecond) })
	}
	pprof.StopCPUProfile()
	for i := 0; i < 8; i++ {
		keep()
	}
	runtime.GC()
	heap, _ := os.Create("heap.pprof")
	pprof.WriteHeapProfile(heap)
}
