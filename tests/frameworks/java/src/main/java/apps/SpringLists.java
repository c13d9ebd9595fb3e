package apps;

import java.time.Duration;
import java.util.function.Supplier;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.data.redis.core.ListOperations;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Two lists with plain pops: one consumer polls, and the other blocks. */
final class SpringLists {
  private final ListOperations<String, String> lists;

  SpringLists(StringRedisTemplate redis) {
    lists = redis.opsForList();
  }

  @EventListener(ContextRefreshedEvent.class)
  void start() {
    run("polling", () -> lists.leftPop("polling"));
    run("blocking", () -> lists.leftPop("blocking", Duration.ofSeconds(1)));
  }

  private void run(String queue, Supplier<String> pop) {
    var traffic = new Traffic(queue);
    Traffic.repeat(
        () -> {
          String job = pop.get();
          if (job == null) {
            Traffic.pause(50);
          } else {
            traffic.work(job);
          }
        });
    traffic.produce(job -> lists.rightPush(queue, job));
  }
}
