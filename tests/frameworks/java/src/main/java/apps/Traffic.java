package apps;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** The jobs of one queue, and the lines about them that tests/suite/java_and_go reads. */
final class Traffic {
  /** The producer stays this far ahead, so that a crash finds jobs that only the server has. */
  private static final int BACKLOG = 20;

  private static final long WORK_MS = 20;
  private static final long RETRY_MS = 100;

  private final String queue;
  private final Semaphore room = new Semaphore(BACKLOG);

  /** Something that a thread does, and that may fail or be interrupted. */
  interface Step {
    void run() throws InterruptedException;
  }

  Traffic(String queue) {
    this.queue = queue;
  }

  /** Sends numbered jobs from a new thread until the test creates the file "enough". */
  void produce(Consumer<String> send) {
    new Thread(() -> sendJobs(send)).start();
  }

  private void sendJobs(Consumer<String> send) {
    for (int number = 0; !Files.exists(Path.of("enough")); number++) {
      String job = Integer.toString(number);
      // The wait is bounded because a job that is lost never gives its room back.
      attempt(() -> room.tryAcquire(RETRY_MS, TimeUnit.MILLISECONDS));
      if (attempt(() -> send.accept(job))) {
        say("sent", job);
      }
    }
    say("closed", "producer");
  }

  /** Runs a step over and over in a new thread. */
  static void repeat(Step step) {
    Runnable loop =
        () -> {
          while (true) {
            attempt(step);
          }
        };
    new Thread(loop).start();
  }

  /** Does a job. */
  void work(String job) {
    pause(WORK_MS);
    say("done", job);
    room.release();
  }

  void say(String event, String job) {
    System.out.println(event + " " + queue + " " + job);
  }

  /** Runs a step, and says whether it succeeded. */
  static boolean attempt(Step step) {
    try {
      step.run();
      return true;
    } catch (RuntimeException | InterruptedException error) {
      backOff(error);
      return false;
    }
  }

  /** Reports an error, and leaves the server time to come back. */
  static void backOff(Throwable error) {
    System.out.println("error: " + error + ", caused by " + error.getCause());
    pause(RETRY_MS);
  }

  static void pause(long milliseconds) {
    try {
      Thread.sleep(milliseconds);
    } catch (InterruptedException interruption) {
      Thread.currentThread().interrupt();
    }
  }
}
