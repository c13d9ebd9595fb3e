package example;

import io.lettuce.core.api.StatefulConnection;
import java.time.Duration;
import org.apache.commons.pool2.impl.GenericObjectPoolConfig;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettucePoolingClientConfiguration;

/** Works on the list "jobs". The system properties url, threads and lease-ms are its settings. */
@Configuration(proxyBeanMethods = false)
class Application {
  @Value("${threads:4}")
  private int threads;

  public static void main(String[] arguments) {
    new AnnotationConfigApplicationContext(Application.class).registerShutdownHook();
  }

  @Bean
  LettuceConnectionFactory connections(@Value("${url:redis://127.0.0.1:6379}") String url) {
    // One connection for each thread, and one for the heartbeats.
    var pool = new GenericObjectPoolConfig<StatefulConnection<?, ?>>();
    pool.setMaxTotal(threads + 1);
    pool.setMaxIdle(threads + 1);
    var connections =
        new LettuceConnectionFactory(
            LettuceConnectionFactory.createRedisConfiguration(url),
            LettucePoolingClientConfiguration.builder().poolConfig(pool).build());
    connections.setShareNativeConnection(false);
    return connections;
  }

  @Bean
  LeasedWorker worker(
      LettuceConnectionFactory connections, @Value("${lease-ms:9000}") long leaseMs) {
    var queue = new LeasedQueue(connections, "jobs", Duration.ofMillis(leaseMs));
    return new LeasedWorker(queue, threads, Application::pretend);
  }

  /** Does a job such as "mail-1 500": a name, and how many milliseconds it takes. */
  private static void pretend(String job) throws InterruptedException {
    String[] fields = job.split(" ");
    System.out.println("started '" + fields[0] + "'");
    Thread.sleep(Long.parseLong(fields[1]));
    System.out.println("finished '" + fields[0] + "'");
  }
}
