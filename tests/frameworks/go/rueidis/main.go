// Command rueidis runs a reliable list and reads a setting through the client's cache, with every
// option at its default.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/rueidis"

	"apps/traffic"
)

const (
	jobs   = "jobs"
	inHand = "jobs:in-hand"
)

func doNextJob(ctx context.Context, client rueidis.Client, queue *traffic.Queue) error {
	// A move whose reply was lost has left its job here.
	job, err := client.Do(ctx, client.B().Lindex().Key(inHand).Index(0).Build()).ToString()
	if rueidis.IsRedisNil(err) {
		move := client.B().Blmove().Source(jobs).Destination(inHand).Left().Right().Timeout(0)
		job, err = client.Do(ctx, move.Build()).ToString()
	}
	if err != nil {
		return err
	}
	queue.Work(job)
	return client.Do(ctx, client.B().Lrem().Key(inHand).Count(1).Element(job).Build()).Error()
}

// watchSetting prints each new value once it comes from the cache. The cache keeps it for longer
// than the test runs, so only an invalidation or a lost connection can bring the next one.
func watchSetting(ctx context.Context, client rueidis.Client) {
	shown := ""
	for range time.Tick(20 * time.Millisecond) {
		reply := client.DoCache(ctx, client.B().Get().Key("setting").Cache(), time.Hour)
		value, err := reply.ToString()
		if rueidis.IsRedisNil(err) {
			value, err = "nothing", nil
		}
		if traffic.Succeeded(err) && reply.IsCacheHit() && value != shown {
			fmt.Println("cached setting", value)
			shown = value
		}
	}
}

func main() {
	address := "127.0.0.1:" + os.Getenv("REDIS_PORT")
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{address}})
	if err != nil {
		log.Fatal(err)
	}
	ctx, queue := context.Background(), &traffic.Queue{Name: jobs}
	go watchSetting(ctx, client)
	go queue.Produce(func(job string) error {
		return client.Do(ctx, client.B().Rpush().Key(jobs).Element(job).Build()).Error()
	})
	for {
		traffic.Succeeded(doNextJob(ctx, client, queue))
	}
}
