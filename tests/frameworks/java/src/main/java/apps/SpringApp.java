package apps;

import java.time.Duration;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettucePoolingClientConfiguration;
import org.springframework.data.redis.core.StringRedisTemplate;

/** The usual ways to queue with Spring Data Redis. The argument is "lettuce" or "jedis". */
final class SpringApp {
  private static final String HOST = "127.0.0.1";

  private SpringApp() {}

  public static void main(String[] arguments) {
    var context = new AnnotationConfigApplicationContext();
    context.registerBean(RedisConnectionFactory.class, () -> connections(arguments[0]));
    context.registerBean(
        StringRedisTemplate.class,
        () -> new StringRedisTemplate(context.getBean(RedisConnectionFactory.class)));
    context.register(SpringLists.class, SpringPool.class, SpringStream.class, SpringTimers.class);
    context.registerShutdownHook();
    context.refresh();
  }

  private static RedisConnectionFactory connections(String driver) {
    RedisConfiguration server = server();
    if (driver.equals("lettuce")) {
      // Without a pool, each blocking command would open a connection of its own.
      return new LettuceConnectionFactory(
          server, LettucePoolingClientConfiguration.defaultConfiguration());
    }
    // Jedis gives up on a reply after two seconds, which on a busy machine would lose a popped job.
    var client =
        JedisClientConfiguration.builder().readTimeout(Duration.ofMinutes(1)).usePooling().build();
    return server instanceof RedisSentinelConfiguration sentinels
        ? new JedisConnectionFactory(sentinels, client)
        : new JedisConnectionFactory((RedisStandaloneConfiguration) server, client);
  }

  private static RedisConfiguration server() {
    String sentinelPorts = System.getenv("SENTINEL_PORTS");
    if (sentinelPorts == null) {
      return new RedisStandaloneConfiguration(HOST, Integer.parseInt(System.getenv("REDIS_PORT")));
    }
    var sentinels = new RedisSentinelConfiguration().master("mymaster");
    for (String port : sentinelPorts.split(",")) {
      sentinels.sentinel(HOST, Integer.valueOf(port));
    }
    return sentinels;
  }
}
