# frozen_string_literal: true

# A Sidekiq application. See suite/frameworks.rs for the plan of a test.

gem 'sidekiq', '6.4.1'
require 'fileutils'
require 'sidekiq'
require 'sidekiq/api'

Redis.silence_deprecations = true
Sidekiq.options[:poll_interval_average] = 0.2
if (ports = ENV.fetch('SENTINEL_PORTS', nil))
  sentinels = ports.split(',').map { |port| { host: '127.0.0.1', port: port.to_i } }
  Sidekiq.redis = { url: ENV.fetch('REDIS_URL'), sentinels:, role: :master }
end

# Sidekiq keeps no results, so jobs leave theirs in a hash.
class Recording
  include Sidekiq::Worker

  # @param name [String]
  # @param value [#to_s]
  def record(name, value)
    Sidekiq.redis { |redis| redis.hset('results', name, value.to_s) }
  end
end

# Holds the worker inside a job until the test lets it go on.
class Hold < Recording
  def perform
    FileUtils.touch('gate-reached')
    sleep 0.05 until File.exist?('gate-open')
  end
end

# Records the size of its argument.
class Measure < Recording
  # @param name [String]
  # @param text [String]
  def perform(name, text) = record(name, text.size)
end

# Records whether it waited for its time.
class Scheduled < Recording
  # @param due [Float]
  def perform(due) = record('scheduled', Time.now.to_f >= due)
end

# Fails the first time.
class Flaky < Recording
  sidekiq_retry_in { 1 }

  def perform
    attempts = Sidekiq.redis { |redis| redis.incr('attempts') }
    raise 'not yet' if attempts < 2

    record('retries', attempts)
  end
end

# Goes straight to the dead set.
class Broken < Recording
  sidekiq_options retry: 0

  def perform = raise('no luck')
end

def submit
  Measure.perform_async('result', 'twelve bytes')
  Flaky.perform_async
  Hold.perform_async
  Measure.perform_async('large', '0123456789' * 20_000)
  Broken.perform_async
  due = Time.now.to_f + 3
  Scheduled.perform_at(due, due)
end

def work
  # The worker loads this file again, as its application.
  exec(Gem.ruby, Gem.bin_path('sidekiq', 'sidekiq', '6.4.1'), '--require', __FILE__, '--concurrency', '1')
end

# @return [Hash{String => String}]
def results = Sidekiq.redis { |redis| redis.hgetall('results') }

# @return [Integer]
def jobs_left = [Sidekiq::Queue, Sidekiq::RetrySet, Sidekiq::ScheduledSet].sum { |set| set.new.size }

def report
  sleep 0.05 until results.size == 4
  results.sort.each { |name, value| puts "#{name}: #{value}" }
  Sidekiq::DeadSet.new.each { |job| puts "dead: #{job['error_message']}" }
  puts "left: #{jobs_left}", "workers: #{Sidekiq::ProcessSet.new.size}"
end

send(ARGV.fetch(0)) if $PROGRAM_NAME == __FILE__
