// Package traffic makes the jobs of a queue, and the lines about them that
// tests/suite/java_and_go reads.
package traffic

import (
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	// The producer stays this far ahead, so that a crash finds jobs that only the server has.
	backlog   = 20
	workTime  = 20 * time.Millisecond
	retryTime = 100 * time.Millisecond
)

// Queue counts the jobs of one queue. Any goroutine may use it.
type Queue struct {
	Name string
	done atomic.Int64
}

// Produce sends numbered jobs until the test creates the file "enough".
func (queue *Queue) Produce(send func(job string) error) {
	for number := int64(0); !exists("enough"); number++ {
		// It slows down rather than stops, because a job that is lost is never done.
		if number-queue.done.Load() >= backlog {
			time.Sleep(retryTime)
		}
		if job := strconv.FormatInt(number, 10); Succeeded(send(job)) {
			fmt.Println("sent", queue.Name, job)
		}
	}
	fmt.Println("closed", queue.Name, "producer")
}

// Work does a job.
func (queue *Queue) Work(job string) {
	time.Sleep(workTime)
	fmt.Println("done", queue.Name, job)
	queue.done.Add(1)
}

// Succeeded says whether err is nil. If not, it reports it and leaves the server time to come back.
func Succeeded(err error) bool {
	if err != nil {
		fmt.Println("error:", err)
		time.Sleep(retryTime)
	}
	return err == nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
