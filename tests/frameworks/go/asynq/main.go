// Command asynq enqueues and runs tasks that are immediate, scheduled, or fail at first.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"apps/traffic"
)

func connection() asynq.RedisConnOpt {
	ports, usesSentinel := os.LookupEnv("SENTINEL_PORTS")
	if !usesSentinel {
		return asynq.RedisClientOpt{Addr: "127.0.0.1:" + os.Getenv("REDIS_PORT")}
	}
	options := asynq.RedisFailoverClientOpt{MasterName: "mymaster"}
	for _, port := range strings.Split(ports, ",") {
		options.SentinelAddrs = append(options.SentinelAddrs, "127.0.0.1:"+port)
	}
	return options
}

func main() {
	client, handlers := asynq.NewClient(connection()), asynq.NewServeMux()
	priorities := map[string]int{}
	run := func(name string, failures int, delay time.Duration) {
		queue := &traffic.Queue{Name: name}
		priorities[name] = 1
		handlers.HandleFunc(name, func(ctx context.Context, task *asynq.Task) error {
			if retries, _ := asynq.GetRetryCount(ctx); retries < failures {
				return errors.New("no luck")
			}
			queue.Work(string(task.Payload()))
			return nil
		})
		go queue.Produce(func(job string) error {
			task := asynq.NewTask(name, []byte(job))
			_, err := client.Enqueue(task, asynq.Queue(name), asynq.TaskID(job), asynq.ProcessIn(delay))
			return err
		})
	}
	run("immediate", 0, 0)
	run("scheduled", 0, time.Second)
	run("retried", 1, 0)

	// The intervals are seconds by default, which would only make the test longer.
	server := asynq.NewServer(connection(), asynq.Config{
		Concurrency:              2,
		Queues:                   priorities,
		TaskCheckInterval:        100 * time.Millisecond,
		DelayedTaskCheckInterval: 100 * time.Millisecond,
		RetryDelayFunc:           func(int, error, *asynq.Task) time.Duration { return 0 },
	})
	if err := server.Run(handlers); err != nil {
		log.Fatal(err)
	}
}
