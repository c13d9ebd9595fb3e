package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.ArrayOutput;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.lettuce.LettuceConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** The lease commands for one list. Any thread may call them. */
final class LeasedQueue {
  /** A job under a lease. Attempts count from 1. */
  record Claim(String receipt, String job, long attempt) {}

  private final LettuceConnectionFactory connections;
  private final String key;
  private final Duration lease;

  /** The factory must not share its connection, since a claim blocks the one that it uses. */
  LeasedQueue(LettuceConnectionFactory connections, String key, Duration lease) {
    this.connections = connections;
    this.key = key;
    this.lease = lease;
  }

  Duration lease() {
    return lease;
  }

  /** The next job, if one comes within a second. */
  Optional<Claim> claim() {
    List<?> reply = call("QCLAIM", 1, key, "LEFT", "LEASE", lease.toMillis(), "BLOCK", 1000);
    if (reply.isEmpty() || !(reply.get(0) instanceof List<?> fields)) {
      return Optional.empty();
    }
    return Optional.of(new Claim(text(fields.get(1)), text(fields.get(2)), (Long) fields.get(3)));
  }

  /** Finishes a job. False means that its lease had ended. */
  boolean acknowledge(Claim claim) {
    return call("QACK", key, claim.receipt()).contains(1L);
  }

  /** Gives a job back as a failed attempt. False means that its lease had ended. */
  boolean reject(Claim claim) {
    return call("QNACK", key, claim.receipt()).contains(1L);
  }

  /** Starts a lease's term again, unless it has ended. */
  void extend(Claim claim) {
    call("QEXTEND", key, claim.receipt(), lease.toMillis());
  }

  private List<?> call(String command, Object... arguments) {
    byte[][] words =
        Stream.of(arguments).map(word -> word.toString().getBytes(UTF_8)).toArray(byte[][]::new);
    try (var connection = (LettuceConnection) connections.getConnection()) {
      // Spring expects a string from a command that it does not know, unless it is given an output.
      return (List<?>)
          connection.execute(command, new ArrayOutput<>(ByteArrayCodec.INSTANCE), words);
    }
  }

  private static String text(Object bytes) {
    return new String((byte[]) bytes, UTF_8);
  }
}
