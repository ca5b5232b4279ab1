// The test links its dependencies from elsewhere on the disk.
export default { turbopack: { root: '/' }, outputFileTracingRoot: '/' };
