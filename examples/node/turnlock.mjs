// Locks for Node.js 18 or later, on `turnlock hold`. Copy this file into your project.
// The store comes from TURNLOCK_STORE. See docs/other-languages.md.

import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';

const codes = { 64: 'USAGE', 69: 'UNAVAILABLE', 75: 'BUSY', 76: 'LOST' };

/** Its `code` is 'BUSY', 'LOST', 'UNAVAILABLE', 'USAGE' or 'FAILED'. */
export class LockError extends Error {
  name = 'LockError';

  constructor(code, message, options) {
    super(message, options);
    this.code = code;
  }
}

/**
 * Calls work while holding the lock, and returns its result. If the lock is lost
 * meanwhile, work's signal is aborted and the call rejects with the code 'LOST'.
 *
 * @template T
 * @param {string} name
 * @param {(lease: {token: number, signal: AbortSignal}) => T | Promise<T>} work
 * @param {object} [options]
 * @param {string[]} [options.flags] Those of `turnlock hold`, such as ['--wait', '10s'].
 * @param {AbortSignal} [options.signal] Ends the wait. After the grant it is passed on to work.
 * @returns {Promise<T>}
 */
export async function withLock(name, work, { flags = [], signal } = {}) {
  signal?.throwIfAborted();
  const holder = startHolder(name, flags);
  const stop = new AbortController();
  let granted = false;
  const onAbort = () => (granted ? stop.abort(signal.reason) : holder.release());
  signal?.addEventListener('abort', onAbort);
  try {
    const grant = await holder.nextEvent();
    signal?.throwIfAborted();
    if (!grant) throw await holder.failure;
    granted = true;

    // Another line is a loss. So is the end of the output, if it comes before the release.
    let working = true;
    let lost;
    const watching = holder.nextEvent().then((event) => {
      if (!event && !working) return;
      lost = new LockError('LOST', event?.message ?? 'turnlock hold ended while the lock was in use');
      stop.abort(lost);
    });
    const [outcome] = await Promise.allSettled([(async () => work({ token: grant.token, signal: stop.signal }))()]);
    working = false;
    const status = await holder.release();
    await watching;

    if (lost || status !== 0) {
      throw new LockError('LOST', (lost ?? (await holder.failure)).message, { cause: outcome.reason });
    }
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value;
  } finally {
    signal?.removeEventListener('abort', onAbort);
    await holder.release();
  }
}

function startHolder(name, flags) {
  // Detached, it misses a Ctrl-C or Ctrl-Z at the terminal, and holds on while this process
  // shuts down. It still ends when this process does, since that closes its input.
  const child = spawn('turnlock', ['hold', '--json', ...flags, '--', name], { detached: true, windowsHide: true });
  let complaint = '';
  const exited = new Promise((resolve) => {
    child.on('close', resolve);
    child.on('error', (error) => {
      complaint = `can't start turnlock: ${error.message}`;
      resolve(null);
    });
  });
  // Without free file descriptors there are no pipes, and only the error above.
  child.stderr?.setEncoding('utf8').on('data', (text) => (complaint += text));
  child.stdin?.on('error', () => {}); // it has already gone, and its status says why
  const lines = child.stdout && createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  return {
    async nextEvent() {
      const line = await lines?.next();
      return line?.value && JSON.parse(line.value);
    },
    release() {
      child.stdin?.end();
      return exited;
    },
    failure: exited.then((status) => new LockError(codes[status] ?? 'FAILED', complaint.trim() || 'turnlock hold ended')),
  };
}
