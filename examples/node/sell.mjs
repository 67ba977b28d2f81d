// Sells one item from the stock in a file. Start many at once, and none is sold twice:
//
//     echo 3 > stock.txt
//     for i in 1 2 3 4 5; do node examples/node/sell.mjs stock.txt & done; wait

import { readFile, rename, writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { withLock } from './turnlock.mjs';

const file = resolve(process.argv[2] ?? 'stock.txt');

async function sell({ token, signal }) {
  const stock = Number(await readFile(file, 'utf8'));
  if (!(stock > 0)) return 'sold out';
  await setTimeout(100, undefined, { signal }); // taking the payment
  // A file can't check the token. A database can: see docs/other-languages.md.
  await writeFile(`${file}.${token}`, `${stock - 1}\n`, { signal });
  signal.throwIfAborted();
  await rename(`${file}.${token}`, file);
  return `sold item ${stock} with token ${token}`;
}

try {
  console.log(await withLock(`stock${file}`, sell, { flags: ['--wait', '30s'] }));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
