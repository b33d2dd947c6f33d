import fs from 'node:fs';

interface Report {
  userLimits?: { open_files?: { soft: number | 'unlimited' } };
}

/** How many files and sockets this process may have open. Windows has no such limit. */
export function descriptorLimit(): number {
  return Number(limitOnLinux() ?? limitInReport()) || Infinity;
}

function limitOnLinux(): string | undefined {
  try {
    return /^Max open files +(\w+)/m.exec(fs.readFileSync('/proc/self/limits', 'latin1'))?.[1];
  } catch {
    return undefined;
  }
}

/** The second choice, since a report may block to look up the name of each open socket's peer. */
function limitInReport(): number | string | undefined {
  if (process.platform === 'win32') return undefined;
  return (process.report.getReport() as Report).userLimits?.open_files?.soft;
}
