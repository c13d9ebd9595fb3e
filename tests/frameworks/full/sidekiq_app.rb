# frozen_string_literal: true

# A Sidekiq application for a full store. See suite/full_frameworks.rs for the plan of a test.

gem 'sidekiq', '6.4.1'
require 'fileutils'
require 'sidekiq'

Redis.silence_deprecations = true
Sidekiq.options[:poll_interval_average] = 0.2
# A failure is logged with the whole job, which may be a megabyte.
Sidekiq.error_handlers.replace([->(error, _) { warn error.message }])

SIZES = ENV.fetch('JOB_BYTES').split(',').map(&:to_i)

# @param name [String]
# @param number [Integer]
def note(name, number) = File.write(name, "#{number}\n", mode: 'a')

# Every seventh fails the first time.
class Job
  include Sidekiq::Worker
  sidekiq_retry_in { 1 }

  # @param number [Integer]
  def perform(number, _payload)
    if number % 7 == 3 && !File.exist?("failed-#{number}")
      FileUtils.touch("failed-#{number}")
      raise 'not yet'
    end
    note('done', number)
  end
end

# @param number [Integer]
def submit(number)
  payload = [Random.bytes(SIZES[number % SIZES.size] * 3 / 4)].pack('m0')
  number % 11 == 5 ? Job.perform_in(1, number, payload) : Job.perform_async(number, payload)
end

def produce
  (0..).each do |number|
    break if File.exist?('stop')

    submit(number)
    note('accepted', number)
  rescue Redis::CommandError => e
    raise unless e.message.include?('is full')

    note('refused', number)
    sleep 0.005
  end
end

def work
  # The worker loads this file again, as its application.
  exec(Gem.ruby, Gem.bin_path('sidekiq', 'sidekiq', '6.4.1'), '--require', __FILE__, '--concurrency', '2')
end

send(ARGV.fetch(0)) if $PROGRAM_NAME == __FILE__
