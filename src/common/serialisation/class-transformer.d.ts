// class-transformer keeps these files' types in another folder, where the compiler does not look.
declare module 'class-transformer/cjs/TransformOperationExecutor.js' {
  import type { ClassTransformOptions, TransformationType } from 'class-transformer';

  export class TransformOperationExecutor {
    constructor(direction: TransformationType, options: ClassTransformOptions);
    transform(
      source: unknown,
      value: unknown,
      type: unknown,
      arrayType?: unknown,
      isMap?: boolean,
      level?: number,
    ): unknown;
    getKeys(type: unknown, value: object, isMap: boolean): string[];
  }
}

declare module 'class-transformer/cjs/storage.js' {
  import type { TransformationType } from 'class-transformer';

  export const defaultMetadataStorage: {
    findExposeMetadata(type: unknown, key: string): { options: { name?: string } } | undefined;
    findTransformMetadatas(type: unknown, key: string, direction: TransformationType): unknown[];
  };
}
