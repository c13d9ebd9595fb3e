package apps;

import java.time.Duration;
import java.util.Map;
import org.springframework.context.annotation.Bean;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.data.domain.Range;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.stream.Consumer;
import org.springframework.data.redis.connection.stream.MapRecord;
import org.springframework.data.redis.connection.stream.ReadOffset;
import org.springframework.data.redis.connection.stream.StreamOffset;
import org.springframework.data.redis.core.StreamOperations;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.stream.StreamMessageListenerContainer;
import org.springframework.data.redis.stream.StreamMessageListenerContainer.StreamMessageListenerContainerOptions;
import org.springframework.data.redis.stream.StreamMessageListenerContainer.StreamReadRequest;

/** A listener container in a consumer group, which acknowledges each entry after its work. */
final class SpringStream {
  private static final String STREAM = "stream";
  private static final String GROUP = "crew";
  private static final String MEMBER = "only";
  private static final Duration IDLE_MAX = Duration.ofSeconds(1);

  private final StreamOperations<String, String, String> streams;
  private final Traffic traffic = new Traffic(STREAM);

  SpringStream(StringRedisTemplate redis) {
    streams = redis.opsForStream();
  }

  @Bean
  StreamMessageListenerContainer<String, MapRecord<String, String, String>> streamContainer(
      RedisConnectionFactory connections) {
    streams.createGroup(STREAM, ReadOffset.from("0"), GROUP);
    var options =
        StreamMessageListenerContainerOptions.builder().batchSize(4).autoStartup(true).build();
    var container = StreamMessageListenerContainer.create(connections, options);
    var request =
        StreamReadRequest.builder(StreamOffset.create(STREAM, ReadOffset.lastConsumed()))
            .consumer(Consumer.from(GROUP, MEMBER))
            .autoAcknowledge(false)
            // By default the first lost connection ends the subscription for good.
            .cancelOnError(error -> false)
            .errorHandler(Traffic::backOff)
            .build();
    container.register(request, this::handle);
    return container;
  }

  @EventListener(ContextRefreshedEvent.class)
  void start() {
    Traffic.repeat(this::reclaim);
    traffic.produce(job -> streams.add(STREAM, Map.of("job", job)));
  }

  private void handle(MapRecord<String, String, String> entry) {
    traffic.work(entry.getValue().get("job"));
    streams.acknowledge(GROUP, entry);
  }

  /** The container reads only new entries, so those whose reply was lost stay pending. */
  private void reclaim() {
    Traffic.pause(250);
    for (var pending : streams.pending(STREAM, GROUP, Range.unbounded(), 10)) {
      streams.claim(STREAM, GROUP, MEMBER, IDLE_MAX, pending.getId()).forEach(this::handle);
    }
  }
}
