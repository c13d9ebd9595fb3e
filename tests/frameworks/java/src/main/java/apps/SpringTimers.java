package apps;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.springframework.context.annotation.Bean;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.RedisKeyExpiredEvent;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.listener.KeyExpirationEventMessageListener;
import org.springframework.data.redis.listener.RedisMessageListenerContainer;

/** Timers made of keys with a TTL, and a listener for their expiry. */
final class SpringTimers {
  private static final String PREFIX = "timer:";

  private final StringRedisTemplate redis;
  private final Traffic traffic = new Traffic("timers");

  SpringTimers(StringRedisTemplate redis) {
    this.redis = redis;
  }

  @Bean
  RedisMessageListenerContainer messageContainer(RedisConnectionFactory connections) {
    var container = new RedisMessageListenerContainer();
    container.setConnectionFactory(connections);
    container.setRecoveryInterval(200);
    // The default of two seconds is too short for a busy machine.
    container.setMaxSubscriptionRegistrationWaitingTime(Duration.ofMinutes(1).toMillis());
    return container;
  }

  /** This turns the server's notifications on with CONFIG SET, if they are off. */
  @Bean
  KeyExpirationEventMessageListener expiryListener(RedisMessageListenerContainer container) {
    return new KeyExpirationEventMessageListener(container);
  }

  @EventListener(ContextRefreshedEvent.class)
  void start() {
    traffic.produce(job -> redis.opsForValue().set(PREFIX + job, "", Duration.ofMillis(500)));
  }

  @EventListener
  void expired(RedisKeyExpiredEvent<?> event) {
    traffic.work(new String(event.getSource(), StandardCharsets.UTF_8).substring(PREFIX.length()));
  }
}
